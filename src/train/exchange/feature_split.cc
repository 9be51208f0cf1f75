// The split by feature, for `partition_dim: 1`: all workers run one copy of the net together, and
// send each other the values that cross between their parts of its graph. Each holds and updates
// its own features of the split layers. Servers hold the other parameters.
#include <algorithm>
#include <deque>
#include <map>

#include "base/fail.h"
#include "graph/passes.h"
#include "train/exchange/frames.h"
#include "train/exchange/parameter_server.h"
#include "train/exchange/ways.h"

namespace lionet {
namespace {

// A peer is waiting for an activation in mid-step. Buckets follow, the front layers' first, as the
// next step needs those first.
constexpr int kActivationPriority = -1;

class SplitWorker final : public ServerClient {
 public:
  using ServerClient::ServerClient;

  Hooks NewHooks() override { return {.transfer = std::bind_front(&SplitWorker::Transfer, this)}; }

  // The parts of the gradient lie on all workers and servers, so a clipped update waits for theirs.
  void HookGradients(const LastPass& pass, Hooks& hooks) override {
    if (!pass.squares) return ServerClient::HookGradients(pass, hooks);
    HookPushes(pass, hooks);
    hooks.Pause(pass.executable.end(), [this, squares = pass.squares, own = pass.own_floats] {
      squares();
      context().clipper.Share(0, step(), context().clipper.PartsWithin(context().process, own));
      bool known = false;
      WaitUntil([&] { return known = known || context().clipper.TryFactor(0, step()); });
    });
    hooks.Enqueue(pass.executable.end(), pass.update);
  }

  void OnMessage(const Message& message) override {
    const wire::Header& header = message.header;
    if (!header.has_activation()) return ServerClient::OnMessage(message);
    activations_[{header.sender(), header.activation().value()}].push_back(message.frame);
  }

  void Forget() override {
    ServerClient::Forget();
    activations_.clear();
  }

 private:
  void Transfer(const Program::Transfer& transfer) {
    const auto floats = static_cast<int64_t>(transfer.buffer.size / sizeof(float));
    std::deque<Frame>& arrived = activations_[{transfer.peer, transfer.value}];
    for (int64_t first = 0; first < floats; first += kFrameFloats) {
      const Buffer part = Floats(transfer.buffer, first, std::min(kFrameFloats, floats - first));
      if (transfer.outgoing) {
        wire::Header header;
        header.mutable_activation()->set_value(transfer.value);
        context().outbox.Post(transfer.peer, kActivationPriority, header,
                              ToFrame(context().device, part));
        CountBytes(part.size);
      } else {
        WaitUntil([&] { return !arrived.empty(); });
        FromFrame(context().device, arrived.front(), part);
        arrived.pop_front();
      }
    }
  }

  std::map<std::pair<int, ValueId>, std::deque<Frame>> activations_;  // By sender and value.
};

class FeatureSplit final : public ParameterServer {
 public:
  using ParameterServer::ParameterServer;

  int workers_per_copy() const override { return plan().topology().workers; }
  // Workers wait for each other's activations in mid-pass, and so cannot also wait for servers.
  bool streams_gradients() const override { return false; }

  // One pass takes the whole batch, and gives one gradient a worker. The layers that are not split
  // run on the worker of their micro-batch.
  std::vector<Pass> Passes(Phase phase, int rank, const NetOf& net_of) const override {
    const int workers = workers_per_copy();
    const int64_t batch = plan().BatchSize(phase);
    if (const Job& job = plan().job(); FewestMicroBatches(job, batch) > 1) {
      throw BadInput(
          "{}: layers that are split by feature take a whole batch of {} at a time; raise "
          "`micro_batch` to that, lower the batch, or set `partition_dim: 0`",
          job.Where(job.proto(), "micro_batch"), batch);
    }
    const int64_t count =
        phase == kTrain ? plan().topology().batch_shards : std::min<int64_t>(workers, batch);
    std::vector<MicroBatch> micro_batches;
    std::vector<int64_t> first_rows;
    for (int worker = 0; worker < workers; ++worker) {
      const Range own = Part(count, workers, worker);
      for (int64_t i = own.first; i < own.end; ++i) {
        micro_batches.push_back({Part(batch, count, i).size(), worker});
        first_rows.push_back(Part(batch, count, i).first);
      }
    }
    return {{net_of(micro_batches), rank, first_rows, rank, workers}};
  }

  std::unique_ptr<WorkerExchange> ForWorker(const WorkerParts& parts) const override {
    return std::make_unique<SplitWorker>(parts);
  }

  // Workers hold a part of the state, and keep no earlier version of it.
  Supervision supervision() const override {
    Supervision supervision = ParameterServer::supervision();
    std::vector<int>& holders = supervision.copies[0];
    for (const int worker : supervision.leaders) {
      if (std::ranges::count(holders, worker) == 0) holders.push_back(worker);
    }
    supervision.resumable.clear();
    return supervision;
  }

  uint64_t StepBytes() const override {
    uint64_t bytes = ParameterServer::StepBytes();
    const Graph whole = Prune(plan().AnyNet(kTrain).graph);
    for (int worker = 0; worker < workers_per_copy(); ++worker) {
      for (const Node& node : Cut(whole, worker).nodes) {
        if (node.As<node::Send>() != nullptr) bytes += whole.types[node.inputs[0]].bytes();
      }
    }
    return bytes;
  }
};

}  // namespace

std::unique_ptr<Exchange> MakeFeatureSplit(const TrainingPlan& plan) {
  return std::make_unique<FeatureSplit>(plan);
}

}  // namespace lionet
