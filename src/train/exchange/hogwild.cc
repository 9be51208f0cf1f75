// Hogwild: each server group updates a copy of its own, and sends its change after `sync_freq`
// updates, without waiting. The bucket's master adds it to the common values, and answers with
// them.
//
// All groups correct the same error before they hear of each other. So each one's change counts for
// 1 / groups, and together they make one step of the job, however long they stay apart.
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
    TakeInOwnChange(values);
    context_.device.Write(base_, values);
    return {.finished = ++finished_groups_ == groups_};
  }

 private:
  Outcome OnUpdate(int64_t /*step*/, Buffer values) override {
    if (!is_master() && !sent_ && unsent_updates_ >= conf_.sync_freq()) Contribute(values, false);
    return {.publish = true};
  }

  Outcome Merge(Change change, Buffer values) override {
    TakeInOwnChange(values);
    TakeIn(change.floats);
    context_.device.Write(base_, values);
    known_updates_ += change.updates;
    if (!change.last) Answer(change.group, ToFrame(base_));
    return {.finished = change.last && ++finished_groups_ == groups_,
            .foreign_updates = change.updates};
  }

  // The master's base is the common values, and its own copy is one group's like any other.
  void TakeInOwnChange(Buffer values) {
    std::vector<float> own = context_.device.Read(values);
    AddScaled(own, -1, base_);
    TakeIn(own);
  }

  void TakeIn(std::vector<float>& change) {
    const bool takes_mean = context_.plan.job().proto().updater().allow_for_staleness();
    for (const Range floats : takes_mean ? std::vector{Range{0, std::ssize(change)}} : averages_) {
      Scale(Within(change, floats), 1.0F / groups_);
    }
    AddScaled(base_, 1, change);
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
