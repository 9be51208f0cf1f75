#include "data/schema_inference.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "data/class_names.h"
#include "data/dataset.h"
#include "data/input_stream.h"
#include "data/pins.h"
#include "data/split.h"
#include "data/target_scaling.h"
#include "data/text/data_files.h"
#include "job/excerpt.h"
#include "job/findings.h"
#include "job/losses.h"
#include "job/phases.h"

namespace lionet {
namespace {

std::vector<std::string> GivenClasses(const Job& job, const LayerProto& layer) {
  const StoreProto& store = layer.store_conf();
  if (!store.has_class_file()) return {store.class_name().begin(), store.class_name().end()};
  return ReadClassNames(FindFile(job, layer, "class_file", store.class_file()), store.encoding());
}

// As an autoencoder's input is, or one that holds only what another's net is to predict.
bool ValuesAreTargets(const Job& job, const LayerProto& input) {
  const StoreProto& store = input.store_conf();
  return !store.has_label_column() && store.target_column().empty() &&
         !LabelReaders(job.proto(), input).empty();
}

class SchemaInference {
 public:
  SchemaInference(const Job& job, const InferencePlan& plan) : job_(job), plan_(plan) {}

  JobProto Patch() {
    JobProto patch;
    for (const LayerProto* layer : InOrder()) {
      CheckSplitSettings(job_, *layer);
      const LayerProto found = Complete(*layer);
      if (InPhase(*layer, kTrain)) *inferred_.mutable_neuralnet()->add_layer() = found;
      const LayerProto change = Change(*layer, found.store_conf());
      if (change.has_store_conf()) *patch.mutable_neuralnet()->add_layer() = change;
    }
    return patch;
  }

 private:
  // The input that decides the split comes first, and then the others of training.
  std::vector<const LayerProto*> InOrder() {
    std::vector<const LayerProto*> inputs;
    std::vector<const LayerProto*> split;
    for (const LayerProto& layer : job_.proto().neuralnet().layer()) {
      if (!IsStoreInput(layer)) continue;
      inputs.push_back(&layer);
      if (InPhase(layer, kTrain) && layer.store_conf().hold_out() > 0) split.push_back(&layer);
    }
    if (!split.empty()) deciding_ = &DecidingInput(job_, split);
    std::ranges::stable_sort(inputs, {}, [&](const LayerProto* layer) {
      return std::pair(layer != deciding_, !InPhase(*layer, kTrain));
    });
    return inputs;
  }

  // Which of the records of `found`, the completed `layer`, a new run trains on.
  std::vector<bool> TrainsOn(const LayerProto& layer, const LayerProto& found,
                             const Dataset& records) const {
    StoreProto store = found.store_conf();
    SplitFactsProto& split = *store.mutable_facts()->mutable_split();
    if (&layer == deciding_ || !InPhase(layer, kTrain) || KeepsApart(SplitKind(store))) {
      DrawSplit(job_, found, records, split);
    } else if (const LayerProto& deciding = inferred_.neuralnet().layer(0);
               !IsTextInput(deciding) && Exists(deciding.store_conf().path())) {
      LayerProto whole = deciding;
      whole.mutable_store_conf()->clear_hold_out();
      const std::unique_ptr<Dataset> paired = OpenDataset(job_, whole, 0);
      if (paired->size() == records.size()) DrawSplit(job_, deciding, *paired, split);
    }
    return SplitOf(job_, store, records.size()).ReadIn(kTrain);
  }

  static LayerProto Change(const LayerProto& layer, const StoreProto& found) {
    const StoreProto& given = layer.store_conf();
    LayerProto change = Selector(layer);
    const auto store = [&] { return change.mutable_store_conf(); };
    if (found.backend() != given.backend()) store()->set_backend(found.backend());
    if (found.has_label() != given.has_label()) store()->set_has_label(found.has_label());
    if (found.packed() != given.packed()) store()->set_packed(found.packed());
    if (given.shape().empty() && found.shape_size() > 0) *store()->mutable_shape() = found.shape();
    if (found.facts().ByteSizeLong() > 0) *store()->mutable_facts() = found.facts();
    return change;
  }

  bool Reads(Phase phase) const { return std::ranges::count(plan_.phases, phase) > 0; }

  bool Exists(const std::string& path) const {
    std::error_code absent;
    return std::filesystem::exists(job_.ResolveInput(path), absent);
  }

  // What training found, here or in the run that wrote the checkpoint.
  const LayerProto* Known(const LayerProto& layer) {
    if (!InPhase(layer, kTrain)) return TrainingInput(inferred_, layer);
    if (!plan_.trained) return nullptr;
    if (!trained_) trained_ = plan_.trained().value_or(JobProto());
    return TrainingInput(*trained_, layer);
  }

  LayerProto Complete(const LayerProto& layer) {
    LayerProto found = layer;
    StoreProto& store = *found.mutable_store_conf();
    store.clear_facts();
    const std::string backend = BackendOf(job_, layer);
    const ReaderTraits& traits = TraitsOf(backend);
    if (traits.derive_settings) traits.derive_settings(store);
    const auto is_read = [&](Phase phase) { return InPhase(layer, phase); };
    const bool needed = std::ranges::any_of(plan_.phases, is_read);
    if (traits.text) {
      if (traits.infer && needed && store.has_path() && !plan_.only_shapes) Read(layer, found);
      return found;
    }
    const bool has_facts = traits.images || IsTable(store) || backend.empty();
    // A user's own layer may read its path in a way of its own.
    if (layer.has_user_type() && backend.empty()) return found;
    const bool infers = store.shape().empty() || (has_facts && !plan_.only_shapes);
    if (!store.singa_order() && !backend.empty() && (infers || traits.derive_settings)) {
      store.set_backend(backend);
    }

    const LayerProto* known = infers || !InPhase(layer, kTrain) ? Known(layer) : nullptr;
    if (known != nullptr && infers) {
      const StoreProto& before = known->store_conf();
      *store.mutable_facts() = before.facts();
      store.mutable_facts()->clear_skipped();
      // Corrupt images are looked for again, but whole formats stay left out of a run's own data.
      for (const std::string& name : before.facts().skipped()) {
        if (name.starts_with('.') && (InPhase(layer, kTrain) || store.path() == before.path())) {
          store.mutable_facts()->add_skipped(name);
        }
      }
      ClearPins(*store.mutable_facts());
      if (IsTable(store) && !IsTable(before)) store.mutable_facts()->clear_feature();
      if (store.shape().empty()) *store.mutable_shape() = before.shape();
      if (backend.empty() && !before.backend().empty()) store.set_backend(before.backend());
    } else if (known != nullptr && store.class_name().empty() && !store.has_class_file()) {
      *store.mutable_facts()->mutable_class_name() = known->store_conf().facts().class_name();
    }
    if (store.facts().class_name().empty() &&
        (!plan_.only_shapes || !store.has_class_file() || Exists(store.class_file()))) {
      for (const std::string& name : GivenClasses(job_, layer)) {
        store.mutable_facts()->add_class_name(name);
      }
    }

    // Weights from other tools come without facts.
    const bool stands_in = InPhase(layer, kTrain) && known == nullptr && Exists(store.path()) &&
                           (store.facts().class_name().empty() || IsTable(store));
    if (infers && store.has_path() && (needed || stands_in)) Read(layer, found);
    if (traits.value_names && !IsTable(store) && !plan_.only_shapes)
      NameFeatures(layer, traits, store);
    return found;
  }

  // Where the job names no columns, the features have the names that the training file gives them.
  void NameFeatures(const LayerProto& layer, const ReaderTraits& traits, StoreProto& store) {
    if (store.facts().feature_size() > 0) return;
    const LayerProto* known = Known(layer);
    const std::filesystem::path path = job_.ResolveInput(store.path());
    std::error_code absent;
    if (known != nullptr && !IsTable(known->store_conf()) &&
        known->store_conf().facts().feature_size() == ElementCount(RecordShape(store))) {
      *store.mutable_facts()->mutable_feature() = known->store_conf().facts().feature();
    } else if (InPhase(layer, kTrain) && std::filesystem::is_regular_file(path, absent)) {
      for (const std::string& name : traits.value_names({layer, path, 0, true, nullptr})) {
        store.mutable_facts()->add_feature()->set_name(name);
      }
    }
  }

  void Read(const LayerProto& layer, LayerProto& found) const {
    // A text's reader finds its files by the job, and names the lines of the job's own layer.
    const bool is_text = IsTextInput(layer);
    const ReaderRequest request = {
        .layer = is_text ? layer : found,
        .path = is_text ? DataFiles(job_, layer).front()
                        : FindFile(job_, layer, "path", layer.store_conf().path()),
        .record_size = 0,
        .labelled = true,
        .resolve = [&](const std::string& further) { return FindFile(job_, layer, "", further); },
        .job = &job_};
    const ReaderTraits& traits = TraitsOf(CheckedBackend(job_, layer));
    if (!traits.infer) return;
    RefusePipe(request.path);
    Schema schema{.store = *found.mutable_store_conf(),
                  .scales_targets = ScalesTargets(job_.proto(), layer),
                  .values_are_targets = ValuesAreTargets(job_, layer)};
    if (schema.store.hold_out() > 0) {
      schema.trains_on = [&](const Dataset& records) { return TrainsOn(layer, found, records); };
    }
    const bool had_classes = schema.store.facts().class_name_size() > 0;
    const bool had_targets = schema.store.facts().target_size() > 0;
    traits.infer(request, schema);
    if (!had_targets) SpareYesOrNoTargets(job_.proto(), layer, schema);
    if (const auto& names = schema.store.facts().class_name(); !had_classes && !names.empty()) {
      schema.notes.push_back(fmt::format("{}: {} classes: {}", request.path.string(), names.size(),
                                         Excerpt(Join({names.begin(), names.end()}), 200)));
    }
    for (const std::string& note : schema.notes) {
      if (plan_.print) plan_.print(note);
    }
  }

  const Job& job_;
  const InferencePlan& plan_;
  const LayerProto* deciding_ = nullptr;
  JobProto inferred_;  // Only its training inputs.
  std::optional<JobProto> trained_;
};

}  // namespace

void OfferShape(const ReaderRequest& request, const Shape& shape, StoreProto& store) {
  if (store.shape_size() > 0) return;
  double values = 1;
  for (const int64_t size : shape) values *= static_cast<double>(size);
  if (const bool fits = values >= 1 && values <= kMaxRecordValues; !fits) {
    throw BadInput("{}: a record of {} values is empty, or past the limit of 2^26",
                   request.path.string(), Excerpt(ToString(shape)));
  }
  for (const int64_t size : shape) store.add_shape(static_cast<int32_t>(size));
}

Job WithSchemas(const Job& job, const InferencePlan& plan) {
  return WithFindings(job, SchemaInference(job, plan).Patch());
}

const LayerProto* TrainingInput(const JobProto& other, const LayerProto& layer) {
  std::vector<const LayerProto*> inputs;
  for (const LayerProto& input : other.neuralnet().layer()) {
    if (!IsStoreInput(input) || IsTextInput(input) != IsTextInput(layer) || !InPhase(input, kTrain))
      continue;
    if (input.name() == layer.name()) return &input;
    inputs.push_back(&input);
  }
  return inputs.size() == 1 && !InPhase(layer, kTrain) ? inputs.front() : nullptr;
}

}  // namespace lionet
