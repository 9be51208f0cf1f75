// In place: a lone worker holds the parameters and updates them itself, so nothing is copied or
// sent. The update is captured with the last pass.
#include "base/fault_point.h"
#include "train/exchange/ways.h"
#include "train/exchange/worker_exchange.h"

namespace lionet {
namespace {

class LoneWorker final : public WorkerExchange {
 public:
  using WorkerExchange::WorkerExchange;

  void HookGradients(const LastPass& pass, Hooks& hooks) override {
    hooks.Enqueue(pass.executable.end(), pass.merge(&Gradients::own, pass.own_floats));
    HookUpdate(pass, hooks);
    hooks.Pause(pass.executable.end(), [this] { FaultPoint("step", step()); });
  }
};

class InPlace final : public Exchange {
 public:
  using Exchange::Exchange;

  int holder() const override { return 0; }
  std::unique_ptr<WorkerExchange> ForWorker(const WorkerParts& parts) const override {
    return std::make_unique<LoneWorker>(parts.context);
  }
  Supervision supervision() const override { return {.leaders = {0}, .copies = {{0}}}; }
  uint64_t StepBytes() const override { return 0; }
};

}  // namespace

std::unique_ptr<Exchange> MakeInPlace(const TrainingPlan& plan) {
  return std::make_unique<InPlace>(plan);
}

}  // namespace lionet
