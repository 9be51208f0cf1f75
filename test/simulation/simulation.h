// Runs a whole job, with the product's own driver, workers and servers, as fibers of one thread.
// The seed decides how long everything takes, and so the order of all events, and it repeats
// exactly. Files are real; the clock, the network and the table of processes are not.
#pragma once

#include <atomic>
#include <deque>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/scheduler.h"
#include "launch/children.h"
#include "lionet/run.h"
#include "simulation/network.h"

namespace lionet {

struct Fault {
  // The first five strike whichever process comes to the place, the driver too.
  enum class Kind {
    kKill,
    kFreeze,     // As by SIGSTOP, for a moment or for good.
    kHang,       // It lives, and does nothing more. The driver only stands still for a while.
    kTerminate,  // SIGTERM.
    kResize,     // The host gets room for another number of workers, as if some came or went.
    // These are for the place "send": see Network::Mishap.
    kDelay,
    kLoss,
    kBreak,
  };
  static constexpr int kKinds = 8;

  Kind kind = Kind::kKill;
  // The first word of a FaultPoint's place, or "send" or "receive".
  std::string place;
  int64_t passes = 0;  // How many times processes pass the place unharmed first.
  // If true, it counts passes only once the fault before it has struck, and so hits a recovery.
  bool follows = false;
};

std::string Name(Fault::Kind kind);

// How one run of the driver ended. If it has neither a result nor an error, it was killed.
struct DriverEnding {
  std::optional<TrainResult> result;
  std::optional<std::string> error;
  bool was_terminated = false;
  bool had_assembled = false;  // Whether all its processes had been ready once.
};

class Simulation : public Scheduler {
 public:
  // `folder` holds all that the job writes. Each fault is noted on standard error as it strikes.
  // Unless each process is to have a host apart, the seed puts some on a second one.
  Simulation(uint64_t seed, std::vector<Fault> faults, std::filesystem::path folder,
             bool hosts_apart = false);

  // Returns when the driver and all its processes have ended. It may be called again, to resume.
  DriverEnding Train(const RunOptions& options);

  const std::vector<Fault>& struck() const { return struck_; }
  // How many times each place has been passed.
  const std::map<std::string, int64_t, std::less<>>& passes() const { return passes_; }
  // How many times a living process has been given another ticket.
  int64_t survivals() const { return survivals_; }
  const Network::Counts& traffic() const { return network_.counts(); }

 private:
  class SimulatedSpawner;
  // It unwinds a killed process's stack. Being no std::exception, it passes the product's handlers.
  struct Killed {};

  struct Process {
    int number = 0;
    double pace = 0;  // The most seconds between two of its calls to the simulation.
    std::vector<int> fibers{};
    bool killed = false;
    double still_until = 0;
    double frozen_at = HUGE_VAL;  // A parent sees a freeze, but not a hang.
    std::atomic<bool> terminated = false;
    std::optional<wire::Ticket> next_ticket{};
    // What its parent learns, and from when.
    wire::Ended ended{};
    double ended_at = HUGE_VAL;
  };

  double Now() override { return fibers_.now(); }
  void Sleep(double seconds) override;
  void Detach(std::packaged_task<void()> work) override;
  void AtFaultPoint(std::string_view place, int64_t step) override;

  Process& Self() { return *owners_.at(fibers_.current()); }
  Process& NewProcess(int number);
  void StartFiber(Process& process, std::function<void()> body);
  std::unique_ptr<Transport> OpenMemoryTransport(const wire::Ticket& ticket);
  // Lets the others run until that time, and for as long as this process stands still.
  void Wait(double until);
  // Strikes the calling process if a fault is due here, and throws if it has been killed.
  Network::Mishap Pass(std::string_view place);
  Network::Mishap Strike(const Fault& fault);
  void Kill(Process& process);
  void KillDriver();

  Dice dice_;
  double pace_;
  Fibers fibers_;
  Network network_;
  std::vector<Fault> faults_;  // Those still to come.
  std::vector<Fault> struck_;
  std::filesystem::path folder_;
  bool hosts_apart_;
  std::map<std::string, int64_t, std::less<>> passes_;
  std::deque<Process> processes_;   // A process's pid is its place here, counted from 1.
  std::map<int, Process*> owners_;  // By fiber.
  Process* driver_ = nullptr;
  bool driver_takes_signals_ = false;
  std::optional<int> room_;
  int64_t survivals_ = 0;
  DriverEnding ending_;
};

}  // namespace lionet
