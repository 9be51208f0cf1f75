// The worker, the server or both that one process is, and the messages between them and the job.
#pragma once

#include <deque>
#include <optional>

#include "job/job.h"
#include "runtime/devices.h"
#include "train/exchange/continuations.h"
#include "train/exchange/tensor_links.h"
#include "train/server/server.h"
#include "train/state/loader.h"
#include "train/state/snapshots.h"
#include "train/worker/worker.h"

namespace lionet {

// One thread runs both roles, so neither needs a lock, and they do not fight over the device.
// Frames may borrow its memory, so it must live until the job's traffic has ended.
class Roles {
 public:
  using OpenBackend =
      std::function<std::shared_ptr<Backend>(const DeviceInfo&, const BackendOptions&)>;

  // Opens the device and the data, and compiles. `turn` is this process's place among those of its
  // host, by which a kind's devices are dealt. `while_serving` is called with each look at the
  // messages.
  Roles(int process, const wire::Setup& setup, int turn, Endpoint& endpoint,
        std::function<void()> while_serving = {}, const OpenBackend& open_backend = OpenDevice);

  // Answers the driver's set-up, and obeys it until it says to exit. Data that cannot be read goes
  // to `report`, and the process stays, as the driver may want its state.
  void Run(const wire::Setup& setup, const std::function<void(const Error&)>& report);

  // Acts on one message at once. A long order is only noted.
  void Dispatch(const Message& message);

  // Drops all work, leaves the device idle, and tells the driver which steps it holds.
  void Halt();

  // What is thrown, through whatever the process is doing, when the driver opens a generation.
  struct Halted {};

 private:
  void HandleMessages(bool wait);
  void Deliver(const wire::Header& header, const ReceivedTensor& tensor);
  void Begin(const wire::Order& order);
  void SetUp(const wire::Setup& setup);
  void Accept(const wire::Order& order);
  void Load(const wire::Order& order);
  void Obey(const wire::Order& order);

  Endpoint& endpoint_;
  std::function<void()> while_serving_;
  Outbox outbox_;
  Job job_;
  TrainingPlan plan_;
  DeviceChoice choice_;
  Device device_;
  Continuations continuations_{device_.backend()};
  ProcessContext context_;
  TensorLinks links_;
  Snapshots snapshots_{context_};
  StateLoader loader_{context_};
  Clipper clipper_;
  std::optional<Server> server_;
  std::optional<Worker> worker_;
  std::deque<wire::Order> orders_;
};

}  // namespace lionet
