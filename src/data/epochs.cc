#include "data/epochs.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/fail.h"
#include "data/dataset.h"
#include "job/findings.h"
#include "job/phases.h"

namespace lionet {
namespace {

// A length from the start counts the samples that were read at other batch sizes.
enum class Measure { kFromStart, kInterval };

struct Epoch {
  double samples = 0;
  double per_step = 0;  // Over all worker groups.
};

Epoch FindEpoch(const Job& job) {
  for (const LayerProto* layer : job.Layers(kTrain)) {
    if (!IsStoreInput(*layer)) continue;
    // An epoch of windows that overlap is as many tokens as the text has.
    const std::unique_ptr<Dataset> dataset = OpenDataset(job, *layer, 0);
    const double records =
        static_cast<double>(dataset->size()) / static_cast<double>(dataset->overlap());
    const RunFactsProto& run = job.proto().facts();
    return {records,
            static_cast<double>(run.has_samples_per_step()
                                    ? run.samples_per_step()
                                    : BatchSize(*layer) * job.proto().cluster().nworker_groups())};
  }
  throw BadInput("{}: the job has no training data to count epochs by; give its lengths in steps",
                 job.source().path);
}

}  // namespace

Job WithEpochsAsSteps(Job job) {
  JobProto patch;
  std::optional<Epoch> epoch;
  // `to` gives the message of the patch that stands for `from`.
  const auto convert = [&](const google::protobuf::Message& from, const std::string& epochs_name,
                           const std::string& steps_name, Measure measure, const auto& to) {
    const auto& reflection = *from.GetReflection();
    const auto* epochs = from.GetDescriptor()->FindFieldByName(epochs_name);
    const auto* steps = from.GetDescriptor()->FindFieldByName(steps_name);
    if (!reflection.HasField(from, epochs)) return;
    if (reflection.HasField(from, steps)) {
      // An option wins over the file.
      const auto is_option = [&](const std::string& name) {
        return job.Where(from, name).starts_with("--");
      };
      if (is_option(steps_name)) return;
      if (!is_option(epochs_name)) {
        throw BadInput("{}: give `{}` or `{}`, not both", job.Where(from, epochs_name), epochs_name,
                       steps_name);
      }
    }
    if (!epoch) epoch = FindEpoch(job);
    // As a float, 0.1 is a little more than a tenth, which must not cost another step.
    const double samples = reflection.GetFloat(from, epochs) * epoch->samples * (1 - 0x1p-23);
    const RunFactsProto& run =
        measure == Measure::kFromStart ? job.proto().facts() : RunFactsProto::default_instance();
    const double count = std::max(
        0.0,
        static_cast<double>(run.batch_start()) +
            std::ceil((samples - static_cast<double>(run.samples_before())) / epoch->per_step));
    if (count > std::numeric_limits<int32_t>::max()) {
      throw BadInput("{}: `{}` is past the limit of 2^31 - 1 steps", job.Where(from, epochs_name),
                     epochs_name);
    }
    reflection.SetInt32(to(), steps, static_cast<int32_t>(count));
  };
  const auto top = [&] { return &patch; };
  convert(job.proto(), "train_epochs", "train_steps", Measure::kFromStart, top);
  convert(job.proto(), "test_epochs", "test_freq", Measure::kInterval, top);
  convert(job.proto(), "validate_epochs", "validate_freq", Measure::kInterval, top);
  convert(job.proto(), "checkpoint_epochs", "checkpoint_freq", Measure::kInterval, top);
  convert(job.proto().updater().learning_rate(), "warmup_epochs", "warmup_steps",
          Measure::kFromStart, [&] { return patch.mutable_updater()->mutable_learning_rate(); });
  return epoch ? WithFindings(job, patch) : std::move(job);
}

}  // namespace lionet
