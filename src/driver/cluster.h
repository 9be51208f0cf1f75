// A job's running processes: the driver starts them, brings them together, and watches them.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "comm/mailbox.h"
#include "driver/hosts.h"
#include "driver/stop_signals.h"
#include "lionet/run.h"
#include "store/workspace.h"
#include "train/model.h"

namespace lionet {

// Any call that waits throws if a process fails or dies. Destroying it ends every process.
class Cluster {
 public:
  // Returns when every process has opened its device and data, and has compiled its programs.
  Cluster(const Model& model, const RunOptions& options);

  const wire::Ready& ready(int process) const { return ready_.at(process); }
  int threads(int process) const { return threads_.at(process); }
  // The different devices of the workers, and why `auto` passed others over.
  std::vector<std::string> WorkerDevices() const;
  std::vector<ProcessRecord> Processes() const;

  void Send(int process, const wire::Header& header, const Frame& frame) {
    mailbox_.Send(process, header, frame);
  }
  // Says that the state which has been sent is that of `step`. With a `log_dir`, each process
  // starts its log there.
  void Begin(int64_t step, const std::filesystem::path& log_dir = {});

  void OrderWorkers(wire::Order::Kind kind, int64_t step = 0);
  void OrderAll(wire::Order::Kind kind);

  // The next letter, or nothing after a short while.
  std::optional<Letter> Poll();
  // Gives the active workers an order, and returns their answers by rank. Every other letter
  // goes to `other`. A signal throws Interrupted.
  std::map<int, wire::Done> Run(wire::Order::Kind kind, int64_t step,
                                const std::function<void(const Letter&)>& other = {});

  // Lets the processes end by themselves, and throws if one does not do so cleanly.
  void Exit();

 private:
  Letter Await();
  wire::Setup CommonSetup(const RunOptions& options) const;
  void Order(int process, wire::Order::Kind kind, int64_t step, const std::string& log_path = "");
  void SetUp(const RunOptions& options);
  // "worker 1", with its host if the job has several.
  std::string Name(int process) const;
  std::string Describe(const Children::Ending& ending) const;

  const Model& model_;
  StopSignals signals_;
  Hosts hosts_;
  Mailbox mailbox_;
  std::vector<int> threads_;
  std::vector<wire::Ready> ready_;
};

}  // namespace lionet
