#include "data/new_data.h"

#include "base/fail.h"
#include "data/array/array_file.h"
#include "data/dataset.h"
#include "data/file_kind.h"
#include "data/table/table.h"
#include "job/phases.h"

namespace lionet {
namespace {

int32_t SequenceLength(const std::string& path, int64_t most) {
  if (BackendByName(path) != "npy") {
    throw BadInput(
        "{}: a language model predicts from a .npy of token ids, [sequences, length]. To go on "
        "from "
        "a text, run `lionet generate`.",
        path);
  }
  InputStream file(path);
  const ArrayHeader header = ReadArrayHeader(file, "a .npy");
  const double length =
      header.record.empty() ? static_cast<double>(header.records) : header.RecordSize();
  if (length < 1 || length > static_cast<double>(most)) {
    throw BadInput("{}: its sequences have {} tokens, and the net reads 1 to {}", path, length,
                   most - 1);
  }
  return static_cast<int32_t>(length);
}

}  // namespace

NewData OpenNewData(const Job& job, const LayerProto& layer, const Shape& shape,
                    const std::string& path, const std::function<void(const std::string&)>& say) {
  if (std::error_code absent; !std::filesystem::exists(path, absent)) {
    throw BadInput("--input: cannot read {}: there is no such file", path);
  }
  RefusePipe(path);
  LayerProto reading = layer;
  StoreProto& store = *reading.mutable_store_conf();
  store.mutable_facts()->clear_skipped();
  if (IsTextInput(layer)) store.add_shape(SequenceLength(path, ElementCount(shape)));
  std::string backend = BackendByName(path);
  const std::string own = BackendOf(job, layer);
  // A format of the user's own may have any name.
  if (backend.empty() || (!own.empty() && Registry<Surveyor>::Find(own) == nullptr)) backend = own;
  if (IsTable(store) && backend != "textfile") {
    throw BadInput("{}: the model reads named columns, so give it CSV", path);
  }
  const Reader* reader = Registry<Reader>::Find(backend);
  if (reader == nullptr) {
    throw BadInput("{}: its name shows no format. Give JPEG or PNG images, a .csv or a .npy.",
                   path);
  }
  const auto resolve = [&](const std::string& further) {
    return FindFile(job, layer, "", further);
  };
  const ReaderRequest request = {.layer = reading,
                                 .path = path,
                                 .record_size = ElementCount(RecordShape(store)),
                                 .labelled = false,
                                 .resolve = resolve,
                                 .training = false,
                                 .predicting = true};
  if (backend == "images" || IsTable(store)) {
    Survey survey{store, SplitStream(job), false, {}};
    (*Registry<Surveyor>::Find(backend))(request, survey);
    for (const std::string& note : survey.notes) say(note);
  }
  NewData data = {(*reader)(request), request.record_size};
  if (data.records->size() == 0) throw BadInput("{} holds no records", path);
  return data;
}

}  // namespace lionet
