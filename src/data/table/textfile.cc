// The "textfile" backend: the rows of a table, or the windows of a series.
#include <algorithm>

#include "base/fail.h"
#include "data/table/schema.h"
#include "data/table/series.h"
#include "data/table/table.h"
#include "job/columns.h"

namespace lionet {
namespace {

std::unique_ptr<Dataset> OpenTable(const ReaderRequest& request) {
  const StoreProto& store = request.layer.store_conf();
  const bool is_statistic = !request.labelled && !request.predicting;  // A mean or std file.
  if (store.has_window() && !is_statistic) return std::make_unique<Series>(request);
  return std::make_unique<Table>(request, is_statistic || !IsTable(store));
}

void MeasureSeries(const ReaderRequest& request, Schema& schema, TableSchema& columns) {
  std::vector<bool> trains;
  if (schema.trains_on) {
    const Series series(request);
    trains = schema.trains_on(series);
    columns.Measure(series.LinesOf(trains));
  }
  const Series measured(request, &schema.notes);
  const std::string note = trains.empty() ? "" : measured.Baseline(trains);
  if (!note.empty()) schema.notes.push_back(request.path.string() + ": " + note);
}

void MeasureTable(const ReaderRequest& request, Schema& schema, TableSchema& columns) {
  const Table table(request, false);
  const std::vector<bool> trains = schema.trains_on(table);
  std::vector<int64_t> lines;
  for (int64_t row = 0; row < table.size(); ++row) {
    if (trains[row]) lines.push_back(table.Line(row));
  }
  columns.Measure(std::move(lines));
}

void CompleteLayer(const ReaderRequest& request, Schema& schema) {
  StoreProto& store = schema.store;
  if (!IsTable(store)) {
    // What is wrong with a file that has no values is left for the reader to say.
    const auto width = static_cast<int64_t>(FindHeader(request, {}, true).width);
    OfferShape(request, {std::max<int64_t>(1, width - (store.has_label() ? 1 : 0))}, store);
    return;
  }
  std::optional<TableSchema> columns;
  if (store.facts().feature().empty() && !request.predicting) columns.emplace(request, schema);
  const bool has_texts = store.text_column_size() > 0;
  Shape shape = {std::max<int64_t>(1, ValueCount(store.facts()))};
  if (store.has_window()) shape.push_back(store.window());
  if (!has_texts) OfferShape(request, shape, store);
  store.set_has_label(store.has_label_column());
  ReaderRequest whole = request;
  whole.record_size = ElementCount(RecordShape(store));
  if (store.has_window()) {
    if (columns) return MeasureSeries(whole, schema, *columns);
    const Series checked(whole, &schema.notes);
    return;
  }
  if (columns && columns->has_numbers() && schema.trains_on) MeasureTable(whole, schema, *columns);
  if (columns && !has_texts) return;
  // The driver tokenises, so that the workers find the tokens in the cache.
  schema.notes.clear();
  const Table checked(whole, false, &schema.notes);
}

const ReaderTraits kTraits = {
    .endings = {".csv", ".tsv", ".jsonl", ".ndjson", ".json"},
    .takes_columns = true,
    .quick = true,
    .label_advice = "Name their column as label_column, or put them first and set has_label: true.",
    .infer = CompleteLayer,
    .value_names = FeatureNames};
const Registration<Reader> kTable({"textfile"}, {OpenTable, kTraits});

}  // namespace
}  // namespace lionet
