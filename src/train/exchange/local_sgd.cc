// Local SGD: each group trains a copy of its own. All meet every `steps` steps, and before a
// checkpoint. The master then takes an outer step along their mean change, with Nesterov's
// momentum, and every group waits for the result.
#include <map>

#include "train/exchange/frames.h"
#include "train/exchange/parameter_server.h"
#include "train/exchange/reconciler.h"
#include "train/exchange/ways.h"

namespace lionet {
namespace {

class LocalSgdBucket final : public Reconciler {
 public:
  explicit LocalSgdBucket(const BucketCopy& copy)
      : Reconciler(copy), momentum_(copy.host_slots[0]) {}

 private:
  Outcome OnUpdate(int64_t step, Buffer values) override {
    const bool meets = step % conf_.local_sgd().steps() == 0 || context_.SaveDue(step);
    return meets ? Contribute(values, false) : Outcome{.publish = true};
  }

  Outcome Merge(Change change, Buffer values) override {
    const bool last = change.last;
    const int group = change.group;
    meeting_[group] = std::move(change);
    if (std::ssize(meeting_) < groups_) return {};

    std::vector<float> mean(base_.size());
    int64_t foreign_updates = 0;
    for (const auto& [member, part] : std::exchange(meeting_, {})) {
      AddScaled(mean, 1.0F / groups_, part.floats);
      if (member != group_) foreign_updates += part.updates;
    }
    known_updates_ += foreign_updates;
    if (foreign_updates > 0) {  // Else the job ends right at a meeting, and momentum must not act.
      TakeOuterStep(mean);
      context_.device.Write(base_, values);
    }
    const Frame frame = ToFrame(base_);
    for (int member = 0; member < groups_ && !last; ++member) {
      if (member != group_) Answer(member, frame);
    }
    return {.publish = !last, .finished = last, .foreign_updates = foreign_updates};
  }

  void TakeOuterStep(std::vector<float>& mean) {
    for (const Range average : averages_) {
      AddScaled(Within(base_, average), 1, Within(mean, average));
      Scale(Within(mean, average), 0);
    }
    const LocalSgdProto& outer = conf_.local_sgd();
    Scale(momentum_, outer.outer_momentum());
    AddScaled(momentum_, 1, mean);
    AddScaled(mean, outer.outer_momentum(), momentum_);
    AddScaled(base_, outer.outer_rate(), mean);
  }

  std::vector<float>& momentum_;
  std::map<int, Change> meeting_;  // By group.
};

class LocalSgd final : public ParameterServer {
 public:
  using ParameterServer::ParameterServer;

  std::vector<std::string> host_states() const override { return {"outer_momentum"}; }
  std::unique_ptr<Reconciler> ForBucket(const BucketCopy& copy) const override {
    return std::make_unique<LocalSgdBucket>(copy);
  }

  // Between meetings the copies differ, and none of them is the job's state.
  Supervision supervision() const override {
    Supervision supervision = ParameterServer::supervision();
    supervision.resumable.clear();
    supervision.state_period = period();
    return supervision;
  }

  uint64_t StepBytes() const override {
    return ParameterServer::StepBytes() + ReconcilingBytes() / period();
  }

 private:
  int64_t period() const { return plan().job().proto().cluster().local_sgd().steps(); }
};

}  // namespace

std::unique_ptr<Exchange> MakeLocalSgd(const TrainingPlan& plan) {
  return std::make_unique<LocalSgd>(plan);
}

}  // namespace lionet
