// All-reduce, for `exchange: kNccl`: every worker holds a copy of worker 0's block. The device's
// collective sums their gradients during backward, and each then updates its own copy.
#include <algorithm>
#include <optional>

#include "base/fault_point.h"
#include "train/exchange/frames.h"
#include "train/exchange/ways.h"
#include "train/exchange/worker_exchange.h"

namespace lionet {
namespace {

class RingMember final : public WorkerExchange {
 public:
  // Worker 0 makes the id. Any that is not on CUDA asks too, so as to be refused at start-up.
  explicit RingMember(ProcessContext& context)
      : WorkerExchange(context), workers_(context.plan.topology().workers) {
    Backend& backend = context.device.backend();
    if (context.process == 0 || backend.info().kind != "cuda") id_ = backend.NewCollectiveId();
  }

  // From the last layers to the first on every worker, as all must start their sums in one order.
  void HookGradients(const LastPass& pass, Hooks& hooks) override {
    constexpr int64_t kFloatsAtOnce = 4 << 20;  // NCCL needs large sums to reach its rate.
    size_t position = 0;
    for (int64_t end = pass.own_floats.end; end > 0; end -= kFloatsAtOnce) {
      const Range floats{std::max<int64_t>(0, end - kFloatsAtOnce), end};
      position = std::max(position, pass.executable.Uses({NetBlock::kOwnGradients}, floats).end);
      hooks.Pause(position, pass.merge(&Gradients::own, floats));
      hooks.Pause(position, [this, sum = Floats(pass.sums[0].own, floats)] {
        collective().StartAllReduce(sum);
        CountBytes(2 * sum.size * (workers_ - 1) / workers_);  // What one member of a ring sends.
      });
    }
    hooks.Pause(pass.executable.end(), [this] { collective().Join(); });
    HookUpdate(pass, hooks);
    hooks.Pause(pass.executable.end(), [this] { FaultPoint("step", step()); });
  }

  void OnMessage(const Message& message) override {
    if (message.header.body_case() != wire::Header::kCollectiveId) {
      return WorkerExchange::OnMessage(message);
    }
    id_ = message.header.collective_id();
  }

 private:
  // The first call waits for every worker's.
  Collective& collective() {
    if (collective_) return *collective_;
    WaitUntil([&] { return id_.has_value(); });
    wire::Header header;
    header.set_collective_id(id_.value());
    for (int worker = 1; worker < workers_ && context().process == 0; ++worker) {
      context().endpoint.Send(worker, header);
    }
    collective_ = context().device.backend().JoinCollective(*id_, context().process, workers_);
    return *collective_;
  }

  int workers_;
  std::optional<std::string> id_;
  std::unique_ptr<Collective> collective_;
};

class AllReduce final : public Exchange {
 public:
  using Exchange::Exchange;

  int holder() const override { return 0; }
  int OwnHolder(int /*worker*/) const override { return 0; }

  // The collective takes one gradient from each worker, so its passes form a tree of their own.
  std::vector<Pass> Passes(Phase phase, int rank, const NetOf& net_of) const override {
    std::vector<Pass> passes = Exchange::Passes(phase, rank, net_of);
    for (int leaf = 0; leaf < std::ssize(passes); ++leaf) {
      passes[leaf].leaf = leaf;
      passes[leaf].leaves = static_cast<int>(passes.size());
    }
    return passes;
  }

  std::unique_ptr<WorkerExchange> ForWorker(const WorkerParts& parts) const override {
    return std::make_unique<RingMember>(parts.context);
  }

  // Only one worker can be held: another may be deep in a sum that the held one has not begun.
  Supervision supervision() const override {
    Supervision supervision{.leaders = {0}, .copies = {}, .blocking = plan().ActiveWorkers()};
    for (const int worker : supervision.blocking) supervision.copies.push_back({worker});
    return supervision;
  }

  uint64_t StepBytes() const override {
    return 2 * (plan().topology().workers - 1) * plan().table().BlockSize({0}) * sizeof(float);
  }
};

}  // namespace

std::unique_ptr<Exchange> MakeAllReduce(const TrainingPlan& plan) {
  return std::make_unique<AllReduce>(plan);
}

}  // namespace lionet
