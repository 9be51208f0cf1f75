#include "data/new_data.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "data/array/array_file.h"
#include "data/array/npz.h"
#include "data/dataset.h"
#include "data/file_kind.h"
#include "data/text/text_column.h"
#include "job/excerpt.h"
#include "job/phases.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> InputNames(const Job& job) {
  std::vector<std::string> names;
  for (const LayerProto& layer : job.proto().neuralnet().layer()) {
    if (IsInput(layer) && std::ranges::count(names, layer.name()) == 0) {
      names.push_back(layer.name());
    }
  }
  return names;
}

void CheckIsInput(const std::string& where, const std::string& name,
                  const std::vector<std::string>& inputs) {
  if (std::ranges::count(inputs, name) > 0) return;
  throw BadInput("{}: the net has no input '{}'.{} Its inputs are: {}.", where, Excerpt(name),
                 Suggestion(Excerpt(name), inputs), Join(inputs));
}

// Throws unless the one file at `path` has data for all the `layers`.
void CheckServes(const std::string& path, const std::vector<const LayerProto*>& layers,
                 const std::vector<std::string>& inputs) {
  if (!IsNpz(path)) {
    const auto is_table = [](const LayerProto* layer) { return IsTable(layer->store_conf()); };
    if (layers.size() == 1 || std::ranges::all_of(layers, is_table)) return;
    std::vector<std::string> names;
    names.reserve(layers.size());
    for (const LayerProto* layer : layers) names.push_back(layer->name());
    throw BadInput(
        "{}: the answer needs the inputs {}. Give a .npz with an array of each name, or --input "
        "NAME=PATH for each.",
        path, Join(names));
  }
  const std::vector<std::string> arrays = NpzNames(path);
  // A lone array serves a lone input under any name but another input's.
  if (arrays.size() == 1 && layers.size() == 1 && std::ranges::count(inputs, arrays[0]) == 0)
    return;
  for (const LayerProto* layer : layers) {
    if (std::ranges::count(arrays, layer->name()) > 0) continue;
    throw BadInput("{}: the answer needs the input '{}', and no array has that name. It has: {}.",
                   path, layer->name(), Excerpt(Join(arrays)));
  }
  for (const std::string& array : arrays) {
    if (array != kLabelsArray) CheckIsInput(path, array, inputs);
  }
}

int32_t SequenceLength(const std::string& path, const LayerProto& layer, int64_t most) {
  if (!IsNumpyName(path)) {
    throw BadInput(
        "{}: a language model predicts from a .npy of token ids, [sequences, length]. To go on "
        "from a text, run `lionet generate`.",
        path);
  }
  InputStream file(path);
  const ArrayHeader header = ReadArrayHeader(file, "a .npy", layer.name());
  const double length =
      header.record.empty() ? static_cast<double>(header.records) : header.RecordSize();
  if (length < 1 || length > static_cast<double>(most)) {
    throw BadInput("{}: its sequences have {} tokens, and the net reads 1 to {}", path, length,
                   most - (IsTextInput(layer) && !layer.store_conf().has_label() ? 1 : 0));
  }
  return static_cast<int32_t>(length);
}

bool HoldsScaledPixels(const ReaderTraits& traits, const LayerProto& layer, const fs::path& path) {
  std::error_code absent;
  return traits.holds_scaled_pixels && fs::is_regular_file(path, absent) &&
         traits.holds_scaled_pixels({layer, path, 0, false, nullptr});
}

// Images on another scale than training's would get answers that look sound, and mean nothing.
void CheckPixelScale(const Job& job, const LayerProto& layer, const ReaderTraits& given,
                     const std::string& path) {
  const StoreProto& store = layer.store_conf();
  if (store.shape_size() < 2 || (store.path().empty() && !job.proto().has_model_path())) return;
  const ReaderTraits& own = TraitsOf(job, layer);
  const fs::path training = job.ResolveInput(store.path());
  const bool reads_bytes = own.byte_pixels || store.std_value() == 255;
  if (reads_bytes && HoldsScaledPixels(given, layer, path) &&
      !HoldsScaledPixels(own, layer, training)) {
    job.RefuseUnlessAllowed(
        kOtherScaling,
        fmt::format("{}: it holds small fractions, but layer '{}' reads pixels from 0 to 255, and "
                    "scales them itself. Save the pixels unscaled",
                    path, layer.name()));
  }
  if (given.byte_pixels && HoldsScaledPixels(own, layer, training)) {
    job.RefuseUnlessAllowed(
        kOtherScaling,
        fmt::format("{}: images have pixels from 0 to 255, but layer '{}' was trained on the small "
                    "fractions of {}. Give a .npy that is scaled alike",
                    path, layer.name(), training.string()));
  }
}

// `kept` has some of the records of `all`, in their order.
std::vector<bool> Skipped(const Dataset& all, const Dataset& kept) {
  std::vector<bool> skipped;
  int64_t next = 0;
  for (int64_t index = 0; index < all.size(); ++index) {
    skipped.push_back(next == kept.size() || kept.Where(next) != all.Where(index));
    if (!skipped.back()) ++next;
  }
  return skipped;
}

}  // namespace

std::string BackendFor(const Job& job, const LayerProto& layer, const std::string& path) {
  std::string backend = ImpliedBackend(path);
  const std::string own = IsTextInput(layer) ? "" : BackendOf(job, layer);
  // A format whose reader states nothing may have any name.
  const Reader* reader = Registry<Reader>::Find(own);
  if (backend.empty() || (!own.empty() && (reader == nullptr || !reader->traits()))) backend = own;
  // A model that was trained on a table of images reads another, or the images themselves.
  if (layer.store_conf().has_image_column()) return TraitsOf(backend).takes_columns ? own : backend;
  const bool are_ids = layer.store_conf().has_padding_index() && IsNumpyName(path);
  if (IsTable(layer.store_conf()) && !TraitsOf(backend).takes_columns && !are_ids) {
    throw BadInput("{}: the model reads named columns, so give it CSV", path);
  }
  if (Registry<Reader>::Find(backend) == nullptr) {
    throw BadInput("{}: its name shows no format. Give images, a .csv, a .npy or a .npz.", path);
  }
  return backend;
}

std::string ImagePathFor(const Job& job, const LayerProto& layer, const fs::path& table) {
  const StoreProto& store = layer.store_conf();
  if (job.Where(store, "image_path").starts_with("--") || IsSamePath(job, store.path(), table)) {
    return store.image_path();
  }
  const std::string own = fs::path(store.path()).stem().string();
  std::string alike = store.image_path();
  if (const size_t at = alike.rfind(own); !own.empty() && at != std::string::npos) {
    alike.replace(at, own.size(), table.stem().string());
    if (std::error_code absent; fs::is_directory(job.ResolveInput(alike), absent)) return alike;
  }
  const fs::path beside = table.parent_path() / table.stem();
  if (std::error_code absent; fs::is_directory(beside, absent)) return beside.string();
  return store.image_path();
}

std::vector<std::string> AssignFiles(const Job& job, const std::vector<const LayerProto*>& needed,
                                     const std::map<std::string, std::string>& given) {
  const std::vector<std::string> inputs = InputNames(job);
  for (const auto& [name, path] : given) {
    if (!name.empty()) CheckIsInput(fmt::format("--input {}={}", name, path), name, inputs);
    // The reader of a text expands a pattern.
    const bool is_pattern =
        path.find_first_of("*?[") != std::string::npos &&
        std::ranges::any_of(needed, [](const LayerProto* layer) { return IsTextInput(*layer); });
    if (std::error_code absent; !is_pattern && !fs::exists(path, absent)) {
      throw BadInput("--input: cannot read {}: there is no such file", path);
    }
    RefusePipe(path);
  }
  std::vector<std::string> paths;
  std::vector<const LayerProto*> others;
  for (const LayerProto* layer : needed) {
    const bool named = given.contains(layer->name());
    if (!named && !given.contains("")) {
      throw BadInput("the answer needs the input '{0}' too; add --input {0}=PATH", layer->name());
    }
    if (!named) others.push_back(layer);
    paths.push_back(given.at(named ? layer->name() : ""));
  }
  if (!others.empty()) {
    CheckServes(given.at(""), others, inputs);
  } else if (given.contains("")) {
    throw BadInput("--input {}: no input is left to read it, as each has a file by name",
                   given.at(""));
  }
  return paths;
}

NewData OpenNewData(const Job& job, const LayerProto& layer, const Shape& shape,
                    const std::string& path, const std::function<void(const std::string&)>& print) {
  LayerProto reading = layer;
  StoreProto& store = *reading.mutable_store_conf();
  store.mutable_facts()->clear_skipped();
  if (store.has_image_column()) store.set_image_path(ImagePathFor(job, layer, path));
  if (IsTextInput(layer) || (store.has_padding_index() && IsNumpyName(path))) {
    store.set_shape(0, SequenceLength(path, layer, ElementCount(shape)));
  } else if (store.has_padding_index() && !IsTable(store) && !store.has_tokenizer_path()) {
    throw BadInput("{}: the job has no tokenizer, so give it token ids, as a .npy", path);
  }
  const std::string backend = BackendFor(job, layer, path);
  const ReaderTraits& traits = TraitsOf(backend);
  CheckPixelScale(job, layer, traits, path);
  const Reader& reader = *Registry<Reader>::Find(backend);
  const auto resolve = [&](const std::string& further) {
    return FindFile(job, layer, "", further);
  };
  const ReaderRequest request = {.layer = reading,
                                 .path = path,
                                 .record_size = ElementCount(RecordShape(store)),
                                 .labelled = false,
                                 .resolve = resolve,
                                 .training = false,
                                 .predicting = true,
                                 .job = &job};
  if (traits.infer && (traits.images || IsTable(store))) {
    Schema schema{store};
    traits.infer(request, schema);
    for (const std::string& note : schema.notes) print(note);
  }
  NewData data = {reader(request), request.record_size, {}};
  if (data.records->size() == 0) throw BadInput("{} holds no records", path);
  data.skipped.resize(static_cast<size_t>(data.records->size()));
  if (store.has_padding_index()) {
    data.lengths = UnpaddedLengths(*data.records, store.padding_index());
    if (traits.takes_columns) data.record_size = std::max(1, std::ranges::max(data.lengths));
    return data;
  }
  if (store.missing() != StoreProto::kSkip && store.facts().skipped().empty()) return data;

  // Read again with nothing left out, the file shows where the skipped records lie.
  const std::unique_ptr<Dataset> kept = std::move(data.records);
  store.mutable_facts()->clear_skipped();
  if (store.has_missing()) store.set_missing(StoreProto::kFill);
  data.records = reader(request);
  data.skipped = Skipped(*data.records, *kept);
  return data;
}

}  // namespace lionet
