#include <fmt/format.h>
#include <google/protobuf/text_format.h>

#include <sstream>

#include "base/build_info.h"
#include "base/text.h"
#include "data/dataset.h"
#include "job/findings.h"
#include "job/phases.h"
#include "report/numbers.h"
#include "report/sections.h"

namespace lionet::report {
namespace {

// A card of named facts, which leaves out those that are empty.
class Facts {
 public:
  Facts(Element parent, const char* heading) : list_(AddList(parent, heading)) {}

  void Add(std::string_view name, std::string_view text) const {
    if (text.empty()) return;
    list_.Add("dt").Text(name);
    list_.Add("dd").Text(Shortened(text, 1000));
  }

 private:
  static Element AddList(Element parent, const char* heading) {
    const Element card = parent.Add("div", "card");
    card.Add("h3").Text(heading);
    return card.Add("dl", "facts");
  }

  Element list_;
};

std::string Hexadecimal(uint64_t hash) { return fmt::format("{:016x}", hash); }

std::string Versioned(const std::string& version) {
  return version.empty() ? "" : "Lionet " + version;
}

void AddModel(const Facts& facts, const Subject& subject) {
  if (subject.saved) facts.Add("Checkpoint", subject.saved->path.string());
  const auto& starts = subject.job.checkpoint_path();
  facts.Add("Started from", Join({starts.begin(), starts.end()}));
  if (subject.trial) facts.Add("Weights", Count(subject.trial->weights));
  if (subject.saved) {
    facts.Add("Chosen by", subject.saved->Text("keep_best"));
    facts.Add("Trained by", Versioned(subject.saved->Text("lionet_version")));
    facts.Add("With", subject.saved->Text("trained_by"));
  }
  facts.Add("Reported by", Versioned(Version()));
  if (subject.trial) facts.Add("Device", subject.trial->devices);
}

std::string Files(const StoreProto& store) {
  std::vector<std::string> files = {store.path()};
  files.insert(files.end(), store.more_path().begin(), store.more_path().end());
  files.insert(files.end(), {store.label_path(), store.image_path(), store.mask_path()});
  std::erase(files, "");
  return Join(files);
}

void AddData(const Facts& facts, const Subject& subject, const Records* records) {
  for (const LayerProto& layer : subject.job.neuralnet().layer()) {
    if (!IsStoreInput(layer)) continue;
    const StoreProto& store = layer.store_conf();
    facts.Add(InPhase(layer, kTrain)  ? "Training"
              : InPhase(layer, kTest) ? "Test"
                                      : "Validation",
              Files(store));
    if (!InPhase(layer, kTrain) || store.hold_out() == 0) continue;
    facts.Add("Held out", store.test_hold_out() == 0
                              ? Percent(store.hold_out())
                              : fmt::format("{} to validate, {} to test", Percent(store.hold_out()),
                                            Percent(store.test_hold_out())));
  }
  if (subject.saved) {
    const std::optional<int64_t> count = subject.saved->Number("training_records");
    uint64_t hash = 0;
    if (count && std::istringstream(subject.saved->Text("data_fingerprint")) >> hash) {
      facts.Add("Trained on", fmt::format("{}, fingerprint {}", Count(*count, "record", "records"),
                                          Hexadecimal(hash)));
    }
  }
  if (records == nullptr) return;
  const uint64_t hash = Fingerprint(subject.trial->model.job, records->layer(), records->dataset());
  facts.Add("Scored on",
            fmt::format("{} of {}, fingerprint {}",
                        Count(std::ssize(subject.trial->evaluation.samples), "record", "records"),
                        Files(records->store()), Hexadecimal(hash)));
}

// "AdamW" for kAdamW.
std::string TypeName(const std::string& user_type, std::string_view constant) {
  return user_type.empty() ? std::string(constant.substr(1)) : user_type;
}

void AddTraining(const Facts& facts, const JobProto& job) {
  const UpdaterProto& updater = job.updater();
  const LRGenProto& rate = updater.learning_rate();
  facts.Add("Updater", TypeName(updater.user_type(), UpdaterType_Name(updater.type())));
  // A schedule of fixed steps has rates of its own, in place of the base.
  const ChangeMethod schedule = rate.type();
  const auto& steps = rate.fixedstep_conf().step_lr();
  if (schedule == kFixedStep && !steps.empty()) {
    facts.Add("Rates", fmt::format("{:g}", fmt::join(steps, ", ")));
  } else if (rate.has_base_lr() || !rate.has_user_type()) {
    facts.Add("Rate", fmt::format("{:g}", rate.base_lr()));
  }
  if (rate.has_type() || rate.has_user_type()) {
    facts.Add("Schedule", TypeName(rate.user_type(), ChangeMethod_Name(schedule)));
  }
  if (updater.weight_decay() > 0)
    facts.Add("Weight decay", fmt::format("{:g}", updater.weight_decay()));
  if (const int64_t batch = job.facts().samples_per_step()) facts.Add("Batch", Count(batch));
  if (job.has_train_steps()) facts.Add("Steps", Count(job.train_steps()));
  facts.Add("Seed", std::to_string(job.seed()));
}

std::string JobText(const JobProto& job) {
  constexpr size_t kLongest = 1 << 20;
  google::protobuf::TextFormat::Printer printer;
  printer.SetUseShortRepeatedPrimitives(true);
  printer.SetUseUtf8StringEscaping(true);
  std::string text;
  printer.PrintToString(WithoutFacts(job), &text);
  return Shortened(text, kLongest);
}

}  // namespace

void AddProvenance(Element parent, const Subject& subject, const Records* records) {
  const Element section = AddSection(parent, "provenance", "What gave these results");
  const Element cards = section.Add("div", "cards");
  AddModel(Facts(cards, "Model"), subject);
  AddData(Facts(cards, "Data"), subject, records);
  const bool is_recorded = subject.saved && subject.saved->WrittenBy();
  if (is_recorded) AddTraining(Facts(cards, "Training"), subject.job);
  AddFolded(section, is_recorded ? "The job, as the checkpoint records it"
                                 : "The job, as its file has it now")
      .Add("pre", "card")
      .Text(JobText(subject.job));
}

}  // namespace lionet::report
