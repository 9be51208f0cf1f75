#include "report/records.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "data/dataset.h"
#include "data/text/documents.h"
#include "data/text/tokenizer.h"
#include "job/phases.h"
#include "launch/console.h"
#include "lionet/error.h"

namespace lionet::report {
namespace {

// Smaller arrays are better read as numbers.
constexpr int64_t kLeastImageSide = 6;
constexpr size_t kMostValues = 16;

bool AreBytes(std::span<const float> values) {
  return std::ranges::all_of(values,
                             [](float x) { return x >= 0 && x <= 255 && x == std::floor(x); });
}

}  // namespace

std::unique_ptr<Records> Records::Open(const Job& job) {
  for (const LayerProto* layer : job.Layers(kTest)) {
    if (IsStoreInput(*layer)) return std::make_unique<Records>(job, *layer);
  }
  return nullptr;
}

Records::Records(const Job& job, const LayerProto& layer)
    : job_(job), layer_(layer), dataset_(OpenDataset(job, layer, 0, kTest)) {
  const Shape shape = RecordShape(store());
  if (TraitsOf(job, layer).images && shape.size() == 3) {
    image_shape_ = shape;
    return;
  }
  if (dataset_->FindField(kValuesField) == nullptr || store().has_window() ||
      store().has_padding_index() || store().text_column_size() > 0) {
    return;
  }
  if (shape.size() == 3 && shape[0] <= 4 && std::min(shape[1], shape[2]) >= kLeastImageSide) {
    image_shape_ = shape;
    return;
  }
  // A perceptron's job gives a grey image as a row, or without its channel. Its scaling tells it
  // from other whole numbers.
  const int64_t side = std::llround(std::sqrt(ElementCount(shape)));
  const bool is_square = side * side == ElementCount(shape) && side >= kLeastImageSide;
  const bool is_scaled = store().has_std_value() || store().has_mean_file();
  if (is_square && (shape.size() == 1 || shape[0] == side) && is_scaled && AreBytes(Values(0))) {
    image_shape_ = {1, side, side};
  }
}

std::vector<float> Records::Values(int64_t record) const {
  std::vector<float> values(dataset_->FindField(kValuesField)->size);
  dataset_->Read(record, values);
  return values;
}

Picture Records::Image(int64_t record) const {
  const std::vector<float> values = Values(record);
  // An array's small whole numbers would be all but black.
  constexpr float kLeastWhite = 32;
  const bool are_pixels = TraitsOf(job_, layer_).byte_pixels ||
                          (AreBytes(values) && std::ranges::max(values) >= kLeastWhite);
  return PictureOf(values, image_shape_[0], image_shape_[1], image_shape_[2], are_pixels);
}

std::vector<int32_t> Records::Mask(int64_t record) const {
  RecordBuffer buffer;
  buffer.Want(*dataset_->FindField(kLabelField));
  dataset_->ReadRecord(record, std::nullopt, buffer);
  const std::span<const int32_t> labels = buffer.Integers(kLabelField);
  return {labels.begin(), labels.end()};
}

bool Records::Forecasts(const Results& results) const {
  return store().has_window() && results.answers == layer_.name() &&
         std::ssize(results.targets) == TargetSize(store());
}

std::vector<double> Records::Past(int64_t record, int column) const {
  const ColumnFactsProto& facts = store().facts().feature(column);
  const std::vector<float> values = Values(record);
  std::vector<double> past;
  for (const float value : std::span(values).subspan(column * store().window(), store().window())) {
    past.push_back(value * facts.scale() + facts.offset());
  }
  return past;
}

std::vector<std::vector<int32_t>> Records::Documents(int64_t record) const {
  RecordBuffer buffer;
  for (const RecordField& field : dataset_->fields()) buffer.Want(field);
  dataset_->ReadRecord(record, std::nullopt, buffer);
  const std::span<const int32_t> ids = buffer.Integers(kIdsField);
  const std::span<const int32_t> segments = buffer.Integers(kSegmentsField);
  const std::span<const float> weights = buffer.Floats(kWeightField);
  // Padding follows the last token whose label counts.
  size_t end = ids.size();
  while (!weights.empty() && end > 1 && weights[end - 1] == 0) --end;
  std::vector<std::vector<int32_t>> documents;
  for (size_t i = 0; i < end; ++i) {
    if (i == 0 || (!segments.empty() && segments[i] != segments[i - 1])) documents.emplace_back();
    documents.back().push_back(ids[i]);
  }
  return documents;
}

std::vector<std::string> Records::Texts(std::span<const int64_t> records) const {
  constexpr size_t kMostTokens = 1000;
  const std::string vocabulary = Vocabulary(job_);
  std::optional<Tokenizer> tokenizer;
  if (store().has_tokenizer_path()) {
    try {
      tokenizer.emplace(TokenizerFolder(job_, layer_)).Encode("");
    } catch (const Error& error) {
      PrintLine(fmt::format("Showing token ids in place of texts: {}", error.what()));
      tokenizer.reset();
    }
  }
  std::vector<std::string> texts;
  for (const int64_t record : records) {
    std::string& text = texts.emplace_back();
    size_t tokens = 0;
    for (const std::vector<int32_t>& ids : Documents(record)) {
      if (tokens > 0) text += "\n\n";
      if (tokenizer) tokenizer->Encode("");
      for (const int32_t id : ids) {
        if (++tokens > kMostTokens) break;
        text += tokenizer                     ? tokenizer->Decode(id)
                : id < std::ssize(vocabulary) ? vocabulary.substr(id, 1)
                                              : fmt::format("{} ", id);
      }
      if (tokens <= kMostTokens) continue;
      text += "…";
      break;
    }
  }
  return texts;
}

std::vector<Cells> Records::Rows(std::span<const int64_t> records) const {
  std::vector<Cells> rows = dataset_->ReadCells(records);
  if (rows.size() == records.size()) return rows;
  rows.assign(records.size(), {});
  if (dataset_->FindField(kValuesField) == nullptr) return rows;
  for (size_t i = 0; i < records.size(); ++i) {
    const std::vector<float> values = Values(records[i]);
    const auto shown = std::span(values).first(std::min(values.size(), kMostValues));
    rows[i].emplace_back("Values", fmt::format("{:.5g}{}", fmt::join(shown, " "),
                                               shown.size() < values.size() ? " …" : ""));
  }
  return rows;
}

}  // namespace lionet::report
