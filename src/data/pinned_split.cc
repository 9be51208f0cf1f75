#include "data/pinned_split.h"

#include <algorithm>
#include <deque>
#include <unordered_map>

#include "base/fail.h"
#include "base/text.h"
#include "data/dataset.h"
#include "data/split.h"
#include "data/text/data_files.h"
#include "data/text/documents.h"
#include "job/findings.h"
#include "job/phases.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

// Over all inputs. Each takes 21 bytes of the job's text, which every process and checkpoint gets.
constexpr int64_t kMostKeys = int64_t{1} << 17;

Error Moved(const Job& job, const LayerProto& input, const std::string& cause) {
  return BadInput(
      "{}: layer '{}': {}, so its held-out part could have samples that were trained on. To score "
      "a whole file, run `lionet test --input PATH`; to train on other data from these weights, "
      "name them in `checkpoint_path`, with a new workspace",
      job.Where(input), input.name(), cause);
}

Error OtherData(const Job& job, const LayerProto& input) {
  return Moved(
      job, input,
      input.store_conf().path() + " differs from the data that `hold_out` split in training");
}

// All the records of inputs that are split alike, side by side, as images are with their masks.
class Records {
 public:
  // With `trained`, they are read with its classes and columns, and so hash as they did then.
  Records(const Job& job, const std::vector<const LayerProto*>& inputs,
          const JobProto* trained = nullptr)
      : job_(job) {
    for (const LayerProto* input : inputs) {
      Source& source =
          sources_.emplace_back(Source{*input, job.ResolveInput(input->store_conf().path())});
      StoreProto& store = *source.layer.mutable_store_conf();
      store.clear_hold_out();
      if (const LayerProto* earlier = trained ? Namesake(*trained, *input, kTrain) : nullptr) {
        *store.mutable_facts() = earlier->store_conf().facts();
        *store.mutable_facts()->mutable_skipped() = input->store_conf().facts().skipped();
        *store.mutable_shape() = earlier->store_conf().shape();
      }
      source.is_folder = TraitsOf(job, *input).images;
      source.dataset =
          store.packed() ? OpenDocumentKeys(job, *input) : OpenDataset(job, source.layer, 0);
    }
  }

  int64_t size() const { return sources_.front().dataset->size(); }
  const Dataset& Of(const LayerProto& input) const {
    const auto is_it = [&](const Source& source) { return source.layer.name() == input.name(); };
    return *std::ranges::find_if(sources_, is_it)->dataset;
  }

  // Whether all can be looked through at each start.
  bool searchable() const {
    return std::ranges::all_of(sources_, [&](const Source& source) {
      return source.dataset->size() == size() && (source.is_folder || !source.dataset->streams());
    });
  }

  uint64_t Identity() const {
    RandomStream hash(0);
    for (const Source& source : sources_)
      hash = hash.Fork(Fingerprint(job_, source.layer, *source.dataset));
    return hash.key();
  }

  uint64_t Key(int64_t index) const {
    RandomStream hash(0);
    for (const Source& source : sources_) {
      if (source.is_folder) {  // An image is known by its name and length, without decoding it.
        const fs::path file = source.dataset->Where(index);
        std::error_code absent;
        hash = hash.Fork(file.lexically_relative(source.path).string())
                   .Fork(uint64_t{fs::file_size(file, absent)});
      } else {
        hash = hash.Fork(HashRecord(*source.dataset, index));
      }
    }
    return hash.key();
  }

  // The part of each record, if those with the keys of `split` are held out and all others train.
  // Of equal records, as many count as were held out.
  SplitParts Find(const SplitFactsProto& split) const {
    std::unordered_map<uint64_t, std::vector<SplitPart>> wanted;
    for (const uint64_t key : split.held_key()) wanted[key].push_back(SplitPart::kValidation);
    for (const uint64_t key : split.test_key()) wanted[key].push_back(SplitPart::kTest);
    SplitParts found(static_cast<size_t>(size()), SplitPart::kTraining);
    if (wanted.empty() || !searchable()) return found;
    for (int64_t index = 0; index < size(); ++index) {
      const auto entry = wanted.find(Key(index));
      if (entry == wanted.end() || entry->second.empty()) continue;
      found[index] = entry->second.back();
      entry->second.pop_back();
    }
    return found;
  }

 private:
  struct Source {
    LayerProto layer;
    fs::path path;
    bool is_folder = false;
    std::unique_ptr<Dataset> dataset{};
  };

  const Job& job_;
  std::deque<Source> sources_;
};

// The inputs of a phase that are split alike.
struct Splitting {
  const Job& job;
  const PinPlan& plan;
  std::vector<const LayerProto*> inputs;
  const LayerProto& deciding;
};

// The parts that a store's facts give to `size` records, if they were of as many.
std::optional<SplitParts> PartsInPlace(const Job& job, const StoreProto& store, int64_t size) try {
  const SplitFactsProto& split = store.facts().split();
  if (!split.has_parts() &&
      size != split.records() + split.held_key_size() + split.test_key_size()) {
    return std::nullopt;
  }
  return SplitOf(job, store, size).parts();
} catch (const Error&) {
  return std::nullopt;
}

// The parts of changed data, or nothing if most of the records of a held-out part are gone. Where
// the others all lie where they did, as after some were edited in place, so do the parts.
std::optional<SplitParts> FindParts(const Job& job, const StoreProto& trained,
                                    const Records& records) {
  const SplitFactsProto& earlier = trained.facts().split();
  const SplitParts found = records.Find(earlier);
  const auto count = [&](SplitPart part) { return std::ranges::count(found, part); };
  if (2 * count(SplitPart::kValidation) <= earlier.held_key_size() ||
      count(SplitPart::kTraining) == 0 ||
      (earlier.test_key_size() > 0 && 2 * count(SplitPart::kTest) <= earlier.test_key_size())) {
    return std::nullopt;
  }
  const std::optional<SplitParts> before = PartsInPlace(job, trained, records.size());
  const auto stays = [](SplitPart now, SplitPart then) {
    return now == SplitPart::kTraining || now == then;
  };
  return before && std::ranges::equal(found, *before, stays) ? *before : found;
}

// Has `split` hold out what the `trained` input did. False if that cannot be done.
bool Follow(const Splitting& with, const StoreProto& trained, const Records& records,
            SplitFactsProto& split) {
  const SplitFactsProto& earlier = trained.facts().split();
  if (!earlier.has_fingerprint() || earlier.fingerprint() == records.Identity()) {
    *split.mutable_held_index() = earlier.held_index();
    if (earlier.has_parts()) split.set_parts(earlier.parts());
    if (earlier.has_parts()) split.set_hold_out(earlier.hold_out());
  } else {
    std::optional<SplitParts> parts = FindParts(with.job, trained, records);
    if (!parts) return false;
    KeepApart(SplitKind(with.deciding.store_conf()), records.Of(with.deciding), *parts);
    if (std::ranges::count(*parts, SplitPart::kTraining) == 0) return false;
    if (earlier.has_parts() || trained.test_hold_out() > 0) {
      RecordParts(*parts, trained.hold_out(), split);
    } else if (parts == PartsInPlace(with.job, trained, records.size())) {
      *split.mutable_held_index() = earlier.held_index();
    } else {
      for (int64_t index = 0; index < records.size(); ++index) {
        if ((*parts)[index] == SplitPart::kValidation) split.add_held_index(index);
      }
    }
    if (with.plan.print && (split.has_parts() || split.held_index_size() > 0)) {
      const int64_t unused = std::ranges::count(*parts, SplitPart::kUnused);
      const int64_t held =
          records.size() - std::ranges::count(*parts, SplitPart::kTraining) - unused;
      with.plan.print(fmt::format(
          "{} has changed since the weights were trained; holding out the {} that were held out "
          "then{}",
          with.inputs.front()->store_conf().path(), Counted(held, "record"),
          unused > 0 ? fmt::format(", and not using {} of their groups or times", unused) : ""));
    }
  }
  split.set_seed(earlier.seed());
  if (split.held_index_size() > 0) split.set_records(records.size() - split.held_index_size());
  return true;
}

// Divides the records that another job held out as this one's fractions ask.
void Redivide(const Job& job, const StoreProto& own, StoreProto parent, const Dataset& records,
              SplitFactsProto& split) {
  *parent.mutable_facts()->mutable_split() = split;
  SplitParts parts = SplitOf(job, parent, records.size()).parts();
  std::ranges::replace(parts, SplitPart::kTest, SplitPart::kValidation);
  // Records of one group or time have one rank, and tests take the highest.
  std::vector<std::pair<double, int64_t>> held;
  for (int64_t index = 0; index < records.size(); ++index) {
    if (parts[index] != SplitPart::kValidation) continue;
    const SplitKey key = records.SplitKeyOf(index);
    const bool by_time = SplitKind(own) == StoreProto::kByTime;
    held.emplace_back(by_time ? key.first : SplitStream(job, split).Uniform(key.group), index);
  }
  std::ranges::sort(held);
  const double share = own.hold_out() / (own.hold_out() + own.test_hold_out());
  const auto last = static_cast<size_t>(share * static_cast<double>(held.size() - 1));
  for (const auto& [rank, index] : held) {
    if (rank > held[last].first) parts[index] = SplitPart::kTest;
  }
  KeepApart(SplitKind(own), records, parts);
  split.clear_held_index();
  RecordParts(parts, own.hold_out(), split);
}

// The input of another job that decided its split.
const StoreProto& DecidedBy(const Splitting& with, const JobProto& other, const LayerProto& first) {
  const LayerProto* deciding = Namesake(other, with.deciding, kTrain);
  return (deciding != nullptr ? *deciding : first).store_conf();
}

// A job that starts from another's weights keeps that one's split, if its data is much the same,
// and it does not ask for groups or times to be kept apart where that one did not.
bool Inherit(const Splitting& with, const JobProto& parent, SplitFactsProto& split) try {
  const LayerProto* earlier = Namesake(parent, *with.inputs.front(), kTrain);
  if (earlier == nullptr || earlier->store_conf().hold_out() == 0) return false;
  const StoreProto& own = with.deciding.store_conf();
  const StoreProto& theirs = earlier->store_conf();
  if (KeepsApart(SplitKind(own)) && SplitKind(own) != SplitKind(DecidedBy(with, parent, *earlier)))
    return false;
  const Records records(with.job, with.inputs, &parent);
  SplitFactsProto inherited;
  if (!Follow(with, theirs, records, inherited)) return false;
  if (own.test_hold_out() != theirs.test_hold_out() ||
      (own.test_hold_out() > 0 && own.hold_out() != theirs.hold_out())) {
    Redivide(with.job, own, theirs, records.Of(with.deciding), inherited);
  }
  split = inherited;
  return true;
} catch (const Error&) {
  return false;  // Other classes or columns are other data.
}

void PinRecords(const Splitting& with, const LayerProto* trained,
                std::map<const LayerProto*, SplitFactsProto>& splits) {
  const auto& [job, plan, inputs, deciding] = with;
  const LayerProto& first = *inputs.front();
  const Records records(job, inputs);
  StoreProto store = first.store_conf();
  SplitFactsProto& split = *store.mutable_facts()->mutable_split();
  split.set_seed(job.proto().seed());
  const SplitFactsProto& earlier =
      trained ? trained->store_conf().facts().split() : SplitFactsProto::default_instance();
  if (trained != nullptr) {
    if (!Follow(with, trained->store_conf(), records, split)) throw OtherData(job, first);
  } else {
    const std::optional<JobProto> parent = plan.started_from ? plan.started_from() : std::nullopt;
    if ((!parent || !Inherit(with, *parent, split)) &&
        records.Of(deciding).size() == records.size()) {
      DrawSplit(job, deciding, records.Of(deciding), split);
    }
  }
  // The parts are those of training, of which an evaluation of its own may read less.
  if (trained != nullptr) store.set_test_hold_out(trained->store_conf().test_hold_out());
  if (split.has_parts()) store.set_hold_out(split.hold_out());
  const HoldOut hold_out = SplitOf(job, store, records.size());
  split.set_records(hold_out.training_records());
  split.set_fingerprint(records.Identity());
  // A checkpoint of format 1 may have the count alone.
  if (earlier.has_records() && !earlier.has_fingerprint() && earlier.records() != split.records()) {
    throw OtherData(job, first);
  }
  if (records.searchable() &&
      (records.size() - split.records()) * std::ssize(inputs) <= kMostKeys) {
    const SplitParts parts = hold_out.parts();
    for (int64_t index = 0; index < records.size(); ++index) {
      if (parts[index] == SplitPart::kValidation) split.add_held_key(records.Key(index));
      if (parts[index] == SplitPart::kTest) split.add_test_key(records.Key(index));
    }
  }
  for (const LayerProto* input : inputs) {
    splits[input] = split;
    // Inputs of another length are not paired with these, and are split by themselves.
    if (records.Of(*input).size() != records.size()) splits[input].clear_parts();
  }
}

// A text holds out its end, so only the identity of its files is pinned.
SplitFactsProto PinText(const Job& job, const LayerProto& input, const LayerProto* trained) {
  const uint64_t hash = HashFiles(DataFiles(job, input));
  if (trained != nullptr && trained->store_conf().facts().split().has_fingerprint() &&
      trained->store_conf().facts().split().fingerprint() != hash) {
    throw OtherData(job, input);
  }
  SplitFactsProto split;
  split.set_fingerprint(hash);
  return split;
}

// The training input of the trained job whose data `input` splits, if any.
const LayerProto* TrainedOn(const Job& job, const JobProto& trained, const LayerProto& input) {
  if (InPhase(input, kTrain)) return Namesake(trained, input, kTrain);
  for (const LayerProto* training : job.Layers(kTrain)) {
    if (IsInput(*training) &&
        IsSamePath(job, training->store_conf().path(), input.store_conf().path())) {
      return Namesake(trained, *training, kTrain);
    }
  }
  for (const LayerProto& earlier : trained.neuralnet().layer()) {
    if (IsInput(earlier) && InPhase(earlier, kTrain) &&
        IsSamePath(job, earlier.store_conf().path(), input.store_conf().path())) {
      return &earlier;
    }
  }
  return nullptr;
}

// A smaller fraction of the same split is a part of the larger, so an evaluation may take less.
void CheckAsTrained(const Job& job, const LayerProto& input, const StoreProto& trained) {
  const StoreProto& store = input.store_conf();
  const bool trains = InPhase(input, kTrain);
  std::string setting;
  if (trains ? store.hold_out() != trained.hold_out() : store.hold_out() > trained.hold_out()) {
    setting = fmt::format("hold_out: {:g}", trained.hold_out());
  } else if ((trains || store.test_hold_out() > 0) &&
             store.test_hold_out() != trained.test_hold_out()) {
    setting = fmt::format("test_hold_out: {:g}", trained.test_hold_out());
  } else if (trains && KeepsApart(SplitKind(store)) && SplitKind(store) != SplitKind(trained)) {
    throw Moved(job, input, "the model was trained with another kind of `split`");
  } else {
    return;
  }
  const Error error = Moved(job, input, fmt::format("the model was trained with `{}`", setting));
  if (trains) throw Error(error);
  job.RefuseUnlessAllowed(kTestOnTraining, error.what());
}

}  // namespace

std::map<const LayerProto*, SplitFactsProto> PinSplits(const Job& job, const PinPlan& plan) {
  std::map<const LayerProto*, SplitFactsProto> splits;
  for (const Phase phase : plan.phases) {
    std::vector<const LayerProto*> inputs;
    const LayerProto* trained = nullptr;  // Of the first of them.
    for (const LayerProto* input : job.Layers(phase)) {
      if (!IsInput(*input) || input->store_conf().hold_out() == 0 || splits.contains(input))
        continue;
      const LayerProto* earlier = plan.trained ? TrainedOn(job, *plan.trained, *input) : nullptr;
      if (earlier != nullptr) CheckAsTrained(job, *input, earlier->store_conf());
      if (earlier != nullptr && earlier->store_conf().hold_out() == 0) earlier = nullptr;
      const auto shared = std::ranges::find_if(splits, [&](const auto& entry) {
        return IsSamePath(job, entry.first->store_conf().path(), input->store_conf().path());
      });
      if (shared != splits.end()) {
        SplitFactsProto& split = splits[input] = shared->second;
        split.clear_held_key();
        split.clear_test_key();
      } else if (IsTextInput(*input) && !input->store_conf().packed()) {
        splits[input] = PinText(job, *input, earlier);
      } else if (!input->store_conf().path().empty() && !BackendOf(job, *input).empty()) {
        if (inputs.empty()) trained = earlier;
        inputs.push_back(input);
      }
    }
    if (!inputs.empty())
      PinRecords({job, plan, inputs, DecidingInput(job, inputs)}, trained, splits);
  }
  return splits;
}

}  // namespace lionet
