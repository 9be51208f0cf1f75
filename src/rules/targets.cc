// Rules on the labels and targets that the data holds.
#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>
#include <optional>

#include "base/fail.h"
#include "base/text.h"
#include "data/dataset.h"
#include "data/file_kind.h"
#include "job/excerpt.h"
#include "job/phases.h"
#include "rules/input_files.h"
#include "rules/rule_set.h"

namespace lionet::rules {
namespace {

// Opening a file may parse all of it, which is not worth a second time past this size.
constexpr uintmax_t kMostBytes = uintmax_t{64} << 20;
constexpr int64_t kMostValues = int64_t{1} << 26;
constexpr int64_t kMostDecodedValues = int64_t{1} << 22;
constexpr int64_t kMostStreamed = 1024;

// The records to look at, spread evenly: all, unless they stream or are more than `most`.
std::vector<int64_t> Sample(const Dataset& dataset, int64_t most) {
  const int64_t size = dataset.size();
  std::vector<int64_t> sample(std::min({size, most, dataset.streams() ? kMostStreamed : size}));
  for (int64_t i = 0; i < std::ssize(sample); ++i) {
    // The stride alone could keep in step with classes that take turns.
    const Range stretch{i * size / std::ssize(sample), (i + 1) * size / std::ssize(sample)};
    sample[i] = stretch.first + i % stretch.size();
  }
  return sample;
}

// The part of a data set that a folder's name stands for, and the name's other words.
struct DataPart {
  std::string_view kind;
  std::string rest;
};

// "Train", "val2017" and "seg_test" are parts.
std::optional<DataPart> PartNamed(const std::string& name) {
  static const std::map<std::string, std::string_view> kKinds = {
      {"train", "train"},      {"training", "train"},    {"trainset", "train"},
      {"trainval", "train"},   {"val", "val"},           {"valid", "val"},
      {"validate", "val"},     {"validation", "val"},    {"valset", "val"},
      {"dev", "val"},          {"eval", "val"},          {"evaluation", "val"},
      {"holdout", "val"},      {"test", "test"},         {"testing", "test"},
      {"testset", "test"},     {"image", "images"},      {"images", "images"},
      {"img", "images"},       {"imgs", "images"},       {"mask", "masks"},
      {"masks", "masks"},      {"label", "masks"},       {"labels", "masks"},
      {"annotation", "masks"}, {"annotations", "masks"}, {"gt", "masks"}};
  std::vector<std::string> words = {""};
  for (const char letter : Lowered(name)) {
    if (std::islower(static_cast<unsigned char>(letter))) {
      words.back() += letter;
    } else {
      words.emplace_back();
    }
  }
  DataPart part;
  for (const std::string& word : words) {
    const auto known = kKinds.find(word);
    if (known == kKinds.end()) {
      part.rest += word;
    } else {
      part.kind = part.kind.empty() || word == "train" ? known->second : part.kind;
    }
  }
  return part.kind.empty() ? std::nullopt : std::optional(part);
}

// The label of all training records, if they have only one. Nothing, too, if that is dear to tell.
std::optional<int32_t> OnlyLabel(const Job& job, const LayerProto& input) {
  const StoreProto& store = input.store_conf();
  const int names = store.facts().class_name_size();
  // Names that the job does not give are those that the data has.
  if (names > 0 && store.class_name().empty() && !store.has_class_file()) {
    return names == 1 ? std::optional(0) : std::nullopt;
  }
  std::error_code no_file;
  const uintmax_t bytes = std::filesystem::file_size(job.ResolveInput(store.path()), no_file);
  const bool built_in = TraitsOf(job, input).infer != nullptr;
  if (!built_in || (!no_file && bytes > kMostBytes && !TraitsOf(job, input).takes_label_path))
    return {};
  const std::unique_ptr<Dataset> dataset = OpenIfAtHand(job, input, kTrain);
  if (!dataset || !dataset->has_labels()) return {};
  std::optional<int32_t> first;
  // A rare class may be anywhere, so no sample will do. The search ends at the second class.
  for (int64_t index = 0; index < dataset->size(); ++index) {
    const int32_t label = dataset->Label(index);
    if (label == kIgnoredLabel) continue;
    if (first.value_or(label) != label) return {};
    first = label;
  }
  return first;
}

// An input whose values reach a loss unchanged but for their order and a factor.
struct TargetSource {
  const LayerProto* input;
  double factor = 1;
};

TargetSource SourceOf(const PhaseNet& net, const Loss& loss) {
  TargetSource source{loss.target};
  while (source.input->srclayers_size() == 1) {
    const LayerTraits traits = TraitsOf(*source.input);
    const bool moves = traits.flow == Flow::kResamples || traits.flow == Flow::kReorders ||
                       (traits.flow == Flow::kPicks && traits.picked.empty());
    if (traits.flow != Flow::kCopies && !moves) break;
    source.factor *= traits.factor;
    source.input = &net.Find(source.input->srclayers(0));
  }
  return source;
}

}  // namespace

// A path one level too high makes classes of train/ and test/. A class may well be named "train" or
// "test_tube", so it takes two parts whose names are otherwise alike.
void ClassesAreNoSplits(const PhaseNet& net) {
  for (const Loss& loss : net.losses()) {
    if (loss.takes != kLabelField || !TraitsOf(net.job(), *loss.target).images) {
      continue;
    }
    const StoreProto& store = loss.target->store_conf();
    std::map<std::string, std::string> first_by_rest;
    for (const std::string& name : store.facts().class_name()) {
      const std::optional<DataPart> part = PartNamed(name);
      if (!part) continue;
      const std::string& other = first_by_rest.try_emplace(part->rest, name).first->second;
      if (PartNamed(other)->kind == part->kind) continue;
      net.job().RefuseUnlessAllowed(
          kSplitsAsClasses,
          fmt::format("{}: the folders '{}' and '{}' of {} would be classes, but they are named as "
                      "the parts of a split data set. Give each part an input of its own, with a "
                      "`path` such as {}",
                      net.At(*loss.target), Excerpt(other), Excerpt(name), store.path(),
                      (std::filesystem::path(store.path()) / (part->kind == "train" ? name : other))
                          .string()));
    }
  }
}

// With one class the loss falls to 0 and the accuracy is 1, whatever the net does.
void ClassesAreSeveral(const PhaseNet& net) {
  for (const NetInput& input : net.net().inputs) {
    const LayerProto& layer = *input.layer;
    const auto learns_labels = [&](const Loss& loss) {
      return loss.target == &layer && loss.takes == kLabelField;
    };
    if (IsTextInput(layer) || HasMasks(layer.store_conf())) continue;
    if (std::ranges::none_of(net.losses(), learns_labels)) continue;
    const std::optional<int32_t> label = OnlyLabel(net.job(), layer);
    // A label that is out of range has a message of its own.
    if (!label || *label < 0 || *label >= input.classes) continue;
    const auto& names = layer.store_conf().facts().class_name();
    net.job().RefuseUnlessAllowed(
        kOneClass,
        fmt::format(
            "{}: all training samples of {} are of one class, '{}', which leaves nothing to "
            "learn; {}",
            net.At(layer), layer.store_conf().path(),
            *label < names.size() ? Excerpt(names[*label]) : std::to_string(*label),
            TraitsOf(net.job(), layer).images
                ? "`path` must name the folder that has a folder for each class"
                : "check that the labels come from the right column or file"));
  }
}

// Outside [0, 1], the cross-entropy has no minimum, and the scores grow without end.
void TargetsAreInRange(const PhaseNet& net) {
  constexpr double kRounding = 1e-3;
  for (const Loss& loss : net.losses()) {
    if (loss.meaning != Meaning::kYesScores || loss.takes == kLabelField) continue;
    const auto [input, factor] = SourceOf(net, loss);
    const std::unique_ptr<Dataset> dataset = OpenIfAtHand(net.job(), *input, net.phase());
    if (!dataset) continue;
    const StoreProto& store = input->store_conf();
    const bool columns = loss.takes == kTargetsField;
    std::vector<float> values(columns ? TargetSize(store) : ElementCount(RecordShape(store)));
    // One target for several scores is the number of a class.
    const int64_t scores = ElementCount(net.Summary(*loss.prediction).shape);
    const bool numbered =
        scores > 1 &&
        (columns ? values.size() == 1 : ElementCount(net.Summary(*loss.target).shape) == 1);
    const auto most = static_cast<double>(numbered ? scores - 1 : 1);
    const Scaling scaling(net.job(), *input, factor);
    const int64_t budget = TraitsOf(net.job(), *input).images ? kMostDecodedValues : kMostValues;
    for (const int64_t record : Sample(*dataset, 1 + budget / std::ssize(values))) {
      columns ? dataset->ReadTargets(record, values) : dataset->Read(record, values);
      for (size_t i = 0; i < values.size(); ++i) {
        const Unit unit = columns ? Unit{} : scaling.At(i, values.size());
        const double target = (values[i] - unit.offset) / unit.scale;
        if (target >= -kRounding && target <= most + kRounding &&
            (!numbered || std::abs(target - std::round(target)) <= kRounding)) {
          continue;
        }
        return net.job().RefuseUnlessAllowed(
            kTargetsOutOfRange,
            fmt::format("{}: kSigmoidLoss takes {} from 0 to {}, but '{}' gives {:g} for {}. {}",
                        net.At(*loss.layer), numbered ? "a whole target" : "targets", most,
                        input->name(), target, dataset->Where(record),
                        columns ? "Write them so, or name a column of classes as `label_column`"
                                : "Scale that input, as by `std_value: 255` for masks, or by "
                                  "`mean_value: -1 std_value: 2` for -1 and 1"));
      }
    }
  }
}

}  // namespace lionet::rules
