#include "data/pinned_split.h"

#include <algorithm>
#include <deque>
#include <unordered_map>

#include "base/fail.h"
#include "base/text.h"
#include "data/dataset.h"
#include "data/hold_out.h"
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
      Part& part = parts_.emplace_back(Part{*input, job.ResolveInput(input->store_conf().path())});
      StoreProto& store = *part.layer.mutable_store_conf();
      store.clear_hold_out();
      if (const LayerProto* earlier = trained ? Namesake(*trained, *input, kTrain) : nullptr) {
        *store.mutable_facts() = earlier->store_conf().facts();
        *store.mutable_facts()->mutable_skipped() = input->store_conf().facts().skipped();
        *store.mutable_shape() = earlier->store_conf().shape();
      }
      part.is_folder = TraitsOf(job, *input).images;
      part.dataset =
          store.packed() ? OpenDocumentKeys(job, *input) : OpenDataset(job, part.layer, 0);
    }
  }

  int64_t size() const { return parts_.front().dataset->size(); }

  // Whether all can be looked through at each start.
  bool searchable() const {
    return std::ranges::all_of(parts_, [&](const Part& part) {
      return part.dataset->size() == size() && (part.is_folder || !part.dataset->streams());
    });
  }

  uint64_t Identity() const {
    RandomStream hash(0);
    for (const Part& part : parts_) hash = hash.Fork(Fingerprint(job_, part.layer, *part.dataset));
    return hash.key();
  }

  uint64_t Key(int64_t index) const {
    RandomStream hash(0);
    for (const Part& part : parts_) {
      if (part.is_folder) {  // An image is known by its name and length, without decoding it.
        const fs::path file = part.dataset->Where(index);
        std::error_code absent;
        hash = hash.Fork(file.lexically_relative(part.path).string())
                   .Fork(uint64_t{fs::file_size(file, absent)});
      } else {
        hash = hash.Fork(HashRecord(*part.dataset, index));
      }
    }
    return hash.key();
  }

  // Where the held-out records are now. Of equal records, as many count as were held out.
  std::vector<int64_t> Find(const SplitFactsProto& split) const {
    std::unordered_map<uint64_t, int> wanted;
    for (const uint64_t key : split.held_key()) ++wanted[key];
    std::vector<int64_t> found;
    if (wanted.empty() || !searchable()) return found;
    for (int64_t index = 0; index < size(); ++index) {
      const auto entry = wanted.find(Key(index));
      if (entry != wanted.end() && entry->second-- > 0) found.push_back(index);
    }
    return found;
  }

 private:
  struct Part {
    LayerProto layer;
    fs::path path;
    bool is_folder = false;
    std::unique_ptr<Dataset> dataset{};
  };

  const Job& job_;
  std::deque<Part> parts_;
};

// Whether the records are all where `earlier` held them out, as after some were edited in place.
bool InPlace(const Job& job, StoreProto store, const SplitFactsProto& earlier, int64_t size,
             const std::vector<int64_t>& records) {
  if (size != earlier.records() + earlier.held_key_size()) return false;
  *store.mutable_facts()->mutable_split() = earlier;
  const std::vector<bool> held = SplitOf(job, store, size).HeldRecords();
  return std::ranges::all_of(records, [&](int64_t at) { return held[static_cast<size_t>(at)]; });
}

// Has `split` hold out what the `trained` input did. False if most of those records are gone.
bool Follow(const Job& job, const LayerProto& trained, const Records& records,
            SplitFactsProto& split) {
  const SplitFactsProto& earlier = trained.store_conf().facts().split();
  std::vector<int64_t> held(earlier.held_index().begin(), earlier.held_index().end());
  if (earlier.has_fingerprint() && earlier.fingerprint() != records.Identity()) {
    const std::vector<int64_t> found = records.Find(earlier);
    if (2 * std::ssize(found) <= earlier.held_key_size() || std::ssize(found) == records.size()) {
      return false;
    }
    if (!InPlace(job, trained.store_conf(), earlier, records.size(), found)) held = found;
  }
  split.mutable_held_index()->Assign(held.begin(), held.end());
  split.set_seed(earlier.seed());
  if (split.held_index_size() > 0) split.set_records(records.size() - split.held_index_size());
  return true;
}

// A job that starts from another's weights keeps that one's split, if its data is much the same.
void Inherit(const Job& job, const std::vector<const LayerProto*>& inputs, const JobProto& parent,
             SplitFactsProto& split) {
  const LayerProto* earlier = Namesake(parent, *inputs.front(), kTrain);
  if (earlier == nullptr || earlier->store_conf().hold_out() == 0) return;
  try {
    Follow(job, *earlier, Records(job, inputs, &parent), split);
  } catch (const Error&) {
    return;  // Other classes or columns are other data.
  }
}

SplitFactsProto PinRecords(const Job& job, const PinPlan& plan,
                           const std::vector<const LayerProto*>& inputs,
                           const LayerProto* trained) {
  const LayerProto& first = *inputs.front();
  const Records records(job, inputs);
  StoreProto store = first.store_conf();
  SplitFactsProto& split = *store.mutable_facts()->mutable_split();
  split.set_seed(job.proto().seed());
  const SplitFactsProto& earlier =
      trained ? trained->store_conf().facts().split() : SplitFactsProto::default_instance();
  if (trained != nullptr) {
    if (!Follow(job, *trained, records, split)) throw OtherData(job, first);
  } else if (const std::optional<JobProto> parent =
                 plan.started_from ? plan.started_from() : std::nullopt) {
    Inherit(job, inputs, *parent, split);
  }
  const HoldOut parts = SplitOf(job, store, records.size());
  split.set_records(parts.training_records());
  split.set_fingerprint(records.Identity());
  if (split.held_index_size() > 0 && earlier.fingerprint() != split.fingerprint() && plan.print) {
    plan.print(fmt::format(
        "{} has changed since the weights were trained; holding out the {} that were held out then",
        first.store_conf().path(), Counted(split.held_index_size(), "record")));
  }
  // A checkpoint of format 1 may have the count alone.
  if (earlier.has_records() && !earlier.has_fingerprint() && earlier.records() != split.records()) {
    throw OtherData(job, first);
  }
  if (!records.searchable() || (records.size() - split.records()) * std::ssize(inputs) > kMostKeys)
    return split;
  const std::vector<bool> held = parts.HeldRecords();
  for (int64_t index = 0; index < records.size(); ++index) {
    if (held[static_cast<size_t>(index)]) split.add_held_key(records.Key(index));
  }
  return split;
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
void CheckFraction(const Job& job, const LayerProto& input, float trained) {
  if (InPhase(input, kTrain) ? input.store_conf().hold_out() == trained
                             : input.store_conf().hold_out() <= trained) {
    return;
  }
  const Error error =
      Moved(job, input, fmt::format("the model was trained with `hold_out: {:g}`", trained));
  if (InPhase(input, kTrain)) throw Error(error);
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
      if (earlier != nullptr) CheckFraction(job, *input, earlier->store_conf().hold_out());
      if (earlier != nullptr && earlier->store_conf().hold_out() == 0) earlier = nullptr;
      const auto shared = std::ranges::find_if(splits, [&](const auto& entry) {
        return IsSamePath(job, entry.first->store_conf().path(), input->store_conf().path());
      });
      if (shared != splits.end()) {
        (splits[input] = shared->second).clear_held_key();
      } else if (IsTextInput(*input) && !input->store_conf().packed()) {
        splits[input] = PinText(job, *input, earlier);
      } else if (!input->store_conf().path().empty() && !BackendOf(job, *input).empty()) {
        if (inputs.empty()) trained = earlier;
        inputs.push_back(input);
      }
    }
    if (inputs.empty()) continue;
    SplitFactsProto split = PinRecords(job, plan, inputs, trained);
    for (const LayerProto* input : inputs) splits[input] = split;
  }
  return splits;
}

}  // namespace lionet
