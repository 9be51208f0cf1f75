// Hogwild: each server group updates a copy of its own, and sends its change after `sync_freq`
// updates, without waiting. The master adds the change to its own values, and answers with them.
#include "train/exchange/frames.h"
#include "train/exchange/parameter_server.h"
#include "train/exchange/reconciler.h"
#include "train/exchange/ways.h"

namespace lionet {
namespace {

class HogwildBucket final : public Reconciler {
 public:
  using Reconciler::Reconciler;

  Outcome Finish(Buffer values) override {
    if (!is_master()) return Reconciler::Finish(values);
    return {.finished = ++finished_groups_ == groups_};
  }

 private:
  Outcome OnUpdate(int64_t /*step*/, Buffer values) override {
    if (!is_master() && !sent_ && unsent_updates_ >= conf_.sync_freq()) Contribute(values, false);
    return {.publish = true};
  }

  Outcome Merge(Change change, Buffer values) override {
    for (const Range average : averages_) Scale(Within(change.floats, average), 1.0F / groups_);
    std::vector<float> merged = context_.device.Read(values);
    AddScaled(merged, 1, change.floats);
    context_.device.Write(merged, values);
    known_updates_ += change.updates;
    if (!change.last) Answer(change.group, ToFrame(merged));
    return {.finished = change.last && ++finished_groups_ == groups_,
            .foreign_updates = change.updates};
  }

  int finished_groups_ = 0;
};

class Hogwild final : public ParameterServer {
 public:
  using ParameterServer::ParameterServer;

  std::unique_ptr<Reconciler> ForBucket(const BucketCopy& copy) const override {
    return std::make_unique<HogwildBucket>(copy);
  }

  uint64_t StepBytes() const override {
    const int updates_a_step = plan().topology().clients_per_server_group();
    return ParameterServer::StepBytes() +
           ReconcilingBytes() * updates_a_step / plan().job().proto().cluster().sync_freq();
  }
};

}  // namespace

std::unique_ptr<Exchange> MakeHogwild(const TrainingPlan& plan) {
  return std::make_unique<Hogwild>(plan);
}

}  // namespace lionet
