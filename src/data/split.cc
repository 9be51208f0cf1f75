#include "data/split.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <unordered_map>

#include "base/fail.h"
#include "base/text.h"
#include "data/dataset.h"
#include "data/sample_order.h"
#include "job/losses.h"
#include "job/phases.h"

namespace lionet {
namespace {

// Among more records than this, chance alone gives each class its share.
constexpr int64_t kMostStratified = int64_t{1} << 21;

bool LearnsClasses(const Job& job, const LayerProto& input) {
  const StoreProto& store = input.store_conf();
  if (IsTextInput(input) || HasMasks(store)) return false;
  if (store.has_label_column()) return true;
  return TargetSize(store) == 0 &&
         std::ranges::any_of(LabelReaders(job.proto(), input), [](const LayerProto* layer) {
           return TraitsOf(*layer).meaning != Meaning::kTargets;
         });
}

bool HasClasses(const StoreProto& store, const Dataset& records) {
  const RecordField* label = records.FindField(kLabelField);
  return store.multi_label() || (label != nullptr && label->size == 1);
}

// Whether reading every label costs little. A format that streams may have to read each record.
bool KnowsLabels(const ReaderTraits& traits, const Dataset& records) {
  return !records.streams() || traits.images || traits.takes_label_path || traits.takes_columns;
}

// Each record's class. Of several labels, it is the rarest, or -1 for none.
std::vector<int32_t> Strata(const StoreProto& store, const Dataset& records) {
  std::vector<int32_t> strata(static_cast<size_t>(records.size()), -1);
  if (!store.multi_label()) {
    for (int64_t index = 0; index < records.size(); ++index) strata[index] = records.Label(index);
    return strata;
  }
  std::vector<float> has(static_cast<size_t>(TargetSize(store)));
  std::vector<double> counts(has.size());
  for (int64_t index = 0; index < records.size(); ++index) {
    records.ReadTargets(index, has);
    std::ranges::transform(counts, has, counts.begin(), std::plus());
  }
  for (int64_t index = 0; index < records.size(); ++index) {
    records.ReadTargets(index, has);
    int32_t& rarest = strata[index];
    for (int32_t label = 0; label < std::ssize(has); ++label) {
      if (has[label] > 0 && (rarest < 0 || counts[label] < counts[rarest])) rarest = label;
    }
  }
  return strata;
}

// Moves `count` of the classes' records into `part`, from the ends of their lists. Each class gives
// its share, rounded down. The rest come first from classes that have given none, and then by the
// largest remainder. A class gives its last record only if no other has one to spare.
void TakeShares(std::vector<std::vector<int64_t>>& classes, int64_t count, SplitPart part,
                SplitParts& parts) {
  int64_t total = 0;
  for (const auto& records : classes) total += std::ssize(records);
  const auto take = [&](std::vector<int64_t>& records) {
    parts[records.back()] = part;
    records.pop_back();
  };
  std::vector<std::tuple<bool, int64_t, size_t>> claims;
  int64_t left = count;
  for (size_t i = 0; i < classes.size(); ++i) {
    const auto [whole, remainder] = std::div(std::ssize(classes[i]) * count, total);
    for (int64_t taken = 0; taken < whole; ++taken, --left) take(classes[i]);
    claims.emplace_back(whole > 0, -remainder, i);
  }
  std::ranges::sort(claims);
  for (size_t kept = 1; left > 0;) {
    const int64_t before = left;
    for (const auto& claim : claims) {
      std::vector<int64_t>& records = classes[std::get<size_t>(claim)];
      if (left == 0 || records.size() <= kept) continue;
      take(records);
      --left;
    }
    if (left == before) kept = 0;
  }
}

SplitParts Stratified(const std::vector<int32_t>& strata, HeldCounts counts, RandomStream random) {
  // Classes are numbered as chance first meets them, so that ties favour none.
  std::unordered_map<int32_t, size_t> numbers;
  std::vector<std::vector<int64_t>> classes;
  const SampleOrder order(std::ssize(strata), true, 0, random.Fork("strata"));
  for (int64_t position = 0; position < std::ssize(strata); ++position) {
    const int64_t record = order.RecordAt(position);
    const size_t number = numbers.try_emplace(strata[record], classes.size()).first->second;
    classes.resize(numbers.size());
    classes[number].push_back(record);
  }
  SplitParts parts(strata.size(), SplitPart::kTraining);
  TakeShares(classes, counts.validation, SplitPart::kValidation, parts);
  TakeShares(classes, counts.test, SplitPart::kTest, parts);
  return parts;
}

// Records of equal rank stay together. From the highest rank down, tests and then validation take
// whole ranks, for as long as that brings them nearer to their count. Each takes at least one, and
// leaves one for each part after it. Empty if the ranks are too few for that.
template <typename Rank>
SplitParts ByRank(const std::vector<Rank>& ranks, HeldCounts counts) {
  std::map<Rank, int64_t, std::greater<>> sizes;
  for (const Rank rank : ranks) ++sizes[rank];
  auto left = std::ssize(sizes);
  if (left < (counts.test > 0 ? 3 : 2)) return {};
  SplitParts parts(ranks.size(), SplitPart::kTraining);
  auto next = sizes.begin();
  const auto take = [&](int64_t count, SplitPart part, int64_t spared) {
    const Rank highest = next->first;
    for (int64_t taken = 0; left > spared && (taken == 0 || 2 * taken + next->second < 2 * count);
         --left) {
      taken += next++->second;
    }
    for (size_t i = 0; i < ranks.size(); ++i) {
      if (ranks[i] <= highest && ranks[i] > next->first) parts[i] = part;
    }
  };
  if (counts.test > 0) take(counts.test, SplitPart::kTest, 2);
  take(counts.validation, SplitPart::kValidation, 1);
  return parts;
}

SplitParts ByGroup(const Dataset& records, HeldCounts counts, RandomStream random) {
  std::vector<uint64_t> ranks(static_cast<size_t>(records.size()));
  for (int64_t index = 0; index < records.size(); ++index) {
    ranks[index] = random.Bits(records.SplitKeyOf(index).group);
  }
  return ByRank(ranks, counts);
}

SplitParts ByTime(const Dataset& records, HeldCounts counts) {
  std::vector<double> times(static_cast<size_t>(records.size()));
  for (int64_t index = 0; index < records.size(); ++index) {
    times[index] = records.SplitKeyOf(index).first;
  }
  return ByRank(times, counts);
}

// The column that the kind goes by, for messages and comparisons.
std::string KeyColumn(const StoreProto& store) {
  if (SplitKind(store) == StoreProto::kByTime) return store.time_column();
  return store.has_group_column() ? store.group_column() : store.series_column();
}

}  // namespace

StoreProto::Split SplitKind(const StoreProto& store) {
  if (store.has_split()) return store.split();
  if (store.has_group_column()) return StoreProto::kByGroup;
  return store.has_time_column() || store.has_window() ? StoreProto::kByTime : StoreProto::kRandom;
}

bool KeepsApart(StoreProto::Split kind) {
  return kind == StoreProto::kByGroup || kind == StoreProto::kByTime;
}

void CheckSplitSettings(const Job& job, const LayerProto& input) {
  const StoreProto& store = input.store_conf();
  const auto refuse = [&](const char* field, const char* reason) {
    throw BadInput("{}: {}", SettingPlace(job, input, field), reason);
  };
  if (store.test_hold_out() > 0 && store.hold_out() == 0) {
    refuse(
        "test_hold_out",
        "`test_hold_out` is a part beside that of `hold_out`. For one part, set only `hold_out`");
  }
  if (store.hold_out() == 0) return;
  const StoreProto::Split kind = SplitKind(store);
  if (kind == StoreProto::kByGroup && !store.has_group_column() && !store.has_series_column()) {
    refuse("split", "`split: kByGroup` needs a table's `group_column`");
  }
  if (store.has_window() && !KeepsApart(kind)) {
    refuse("split",
           "windows overlap, so training would see the rows that are held out. Split a series by "
           "kByTime or kByGroup");
  }
  // An evaluation of training's own file takes training's parts.
  for (const LayerProto* training : job.Layers(kTrain)) {
    const StoreProto& trained = training->store_conf();
    if (InPhase(input, kTrain) || !IsSamePath(job, trained.path(), store.path())) continue;
    if (store.test_hold_out() > 0 && store.test_hold_out() != trained.test_hold_out()) {
      refuse("test_hold_out", "its `test_hold_out` differs from training's; give both the same");
    }
    if (KeepsApart(kind) && std::ranges::none_of(job.Layers(kTrain), [&](const LayerProto* other) {
          return SplitKind(other->store_conf()) == kind;
        })) {
      refuse("split", "it is split in another way than training's input; give both the same");
    }
  }
  if (IsTextInput(input) && !store.has_tokenizer_path() && store.has_split() &&
      kind != StoreProto::kByTime) {
    refuse("split", "a text holds out its end; leave `split` out");
  }
}

const LayerProto& DecidingInput(const Job& job, const std::vector<const LayerProto*>& inputs) {
  const LayerProto* deciding = nullptr;
  for (const LayerProto* input : inputs) {
    const StoreProto& store = input->store_conf();
    if (!store.has_split() && !KeepsApart(SplitKind(store))) continue;
    if (deciding == nullptr) deciding = input;
    const StoreProto& first = deciding->store_conf();
    if (SplitKind(store) == SplitKind(first) && KeyColumn(store) == KeyColumn(first)) continue;
    throw BadInput(
        "{}: it is split in another way than '{}', and their records must stay paired. Give only "
        "one of them a `split`, `group_column` or `time_column`",
        SettingPlace(job, *input, "split"), deciding->name());
  }
  if (deciding != nullptr) return *deciding;
  const auto labelled = std::ranges::find_if(
      inputs, [&](const LayerProto* input) { return LearnsClasses(job, *input); });
  return labelled == inputs.end() ? *inputs.front() : **labelled;
}

void DrawSplit(const Job& job, const LayerProto& input, const Dataset& records,
               SplitFactsProto& split) {
  const StoreProto& store = input.store_conf();
  StoreProto::Split kind = SplitKind(store);
  if (kind == StoreProto::kRandom && !store.has_split() && LearnsClasses(job, input) &&
      HasClasses(store, records) && records.size() <= kMostStratified &&
      KnowsLabels(TraitsOf(job, input), records)) {
    kind = StoreProto::kStratified;
  }
  if (kind == StoreProto::kRandom) return;
  const HeldCounts counts(store, records.size());
  const RandomStream random = SplitStream(job, split);
  if (kind == StoreProto::kStratified) {
    if (!HasClasses(store, records)) {
      throw BadInput("{}: `split: kStratified` is for the input that gives each sample a class",
                     store.path());
    }
    return RecordParts(Stratified(Strata(store, records), counts, random), store.hold_out(), split);
  }
  const bool by_group = kind == StoreProto::kByGroup;
  SplitParts parts =
      by_group ? ByGroup(records, counts, random.Fork("groups")) : ByTime(records, counts);
  if (parts.empty()) {
    throw BadInput("{}: its records have too few different {} to give each part one", store.path(),
                   by_group ? "groups" : "times");
  }
  KeepApart(kind, records, parts);
  for (const SplitPart part : {SplitPart::kTraining, SplitPart::kValidation}) {
    if (std::ranges::count(parts, part) > 0) continue;
    throw BadInput(
        "{}: no window for {} ends before the next part begins. Give it more rows, a shorter "
        "`horizon`, or a {} `hold_out`",
        store.path(), part == SplitPart::kTraining ? "training" : "validation",
        part == SplitPart::kTraining ? "smaller" : "larger");
  }
  RecordParts(parts, store.hold_out(), split);
}

int64_t KeepApart(StoreProto::Split kind, const Dataset& records, SplitParts& parts) {
  if (!KeepsApart(kind)) return 0;
  // The last part that has each group, and when each part begins.
  std::unordered_map<uint64_t, SplitPart> groups;
  std::map<SplitPart, double> starts;
  for (int64_t index = 0; index < records.size(); ++index) {
    const SplitPart part = parts[index];
    if (part != SplitPart::kValidation && part != SplitPart::kTest) continue;
    const SplitKey key = records.SplitKeyOf(index);
    if (kind == StoreProto::kByGroup) {
      groups[key.group] = std::max(groups[key.group], part);
    } else {
      double& start = starts.try_emplace(part, key.first).first->second;
      start = std::min(start, key.first);
    }
  }
  int64_t taken = 0;
  for (int64_t index = 0; index < records.size(); ++index) {
    const SplitKey key = records.SplitKeyOf(index);
    const auto group = groups.find(key.group);
    const auto next = starts.upper_bound(parts[index]);
    if ((group != groups.end() && group->second > parts[index]) ||
        (next != starts.end() && key.last >= next->second)) {
      parts[index] = SplitPart::kUnused;
      ++taken;
    }
  }
  return taken;
}

}  // namespace lionet
