#include "data/table/schema.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "data/split.h"
#include "job/columns.h"
#include "job/excerpt.h"

namespace lionet {
namespace {

using Use = ColumnSchema::Role;

std::vector<std::string> NamedColumns(const StoreProto& store) {
  std::set<std::string> names;
  for (const std::string& name :
       {store.label_column(), store.weight_column(), store.group_column(), store.time_column(),
        store.series_column(), store.image_column(), store.mask_column()}) {
    if (!name.empty()) names.insert(name);
  }
  for (const auto* list : {&store.target_column(), &store.column(), &store.ignore_column(),
                           &store.category_column(), &store.text_column(), &store.date_column()}) {
    names.insert(list->begin(), list->end());
  }
  return {names.begin(), names.end()};
}

const StoreProto& Checked(const ReaderRequest& request) {
  const StoreProto& store = request.layer.store_conf();
  const auto refuse_if = [&](bool holds, const char* reason) {
    if (holds) throw BadInput("layer '{}': {}", request.layer.name(), reason);
  };
  refuse_if(store.multi_label() && (!store.has_label_column() || store.target_column_size() > 0),
            "`multi_label` is for a `label_column` of names, and goes with no `target_column`");
  refuse_if(store.has_label_separator() && !store.multi_label(),
            "`label_separator` needs `multi_label: true`");
  refuse_if(!store.has_window() &&
                (store.has_horizon() || store.has_series_column() || store.has_window_stride()),
            "a series needs a `window`: the rows that each forecast is made from");
  refuse_if(store.has_window() && (store.has_label_column() || store.text_column_size() > 0 ||
                                   store.has_image_column()),
            "windows forecast the numbers of `target_column`, and have no labels, texts or images");
  refuse_if(store.has_image_column() && store.column_size() + store.text_column_size() > 0,
            "a record is the image of `image_column`; read other columns by a second input layer");
  return store;
}

bool Standardizes(const StoreProto& store) {
  if (store.has_standardize()) return store.standardize();
  // An image's mean and std are those of its pixels.
  return store.has_image_column() ||
         (!store.has_mean_value() && !store.has_std_value() && !store.has_mean_file() &&
          !store.has_std_file() && store.channel_mean().empty() && store.channel_std().empty());
}

}  // namespace

TableSchema::TableSchema(const ReaderRequest& request, Schema& schema)
    : request_(request),
      schema_(schema),
      store_(schema.store),
      file_(request, NamedColumns(Checked(request)), false),
      has_shape_(store_.shape_size() > 0) {
  ChooseColumns();
  for (const size_t at : columns_.features) {
    const bool is_target = std::ranges::count(columns_.targets, at) > 0;  // In a series.
    features_.emplace_back(file_, store_, at, is_target ? Use::kTarget : Use::kFeature);
  }
  for (const size_t at : columns_.targets) targets_.emplace_back(file_, store_, at, Use::kTarget);
  if (columns_.label) {
    labels_.emplace_back(file_, store_, *columns_.label, Use::kLabel);
    for (const std::string& name : store_.facts().class_name())
      file_.AddWord(*columns_.label, name);
  }
  ScanRows();
  // A series has its own notes, as it leaves out windows and not rows.
  if (!store_.has_window()) schema.notes = file_.Notes();
  for (auto* columns : {&features_, &targets_, &labels_}) {
    for (ColumnSchema& column : *columns) {
      column.Conclude();
      column.NoteDoubts(schema.notes);
    }
  }
  ChooseTime();
  file_.numbers().Record(*store_.mutable_facts());
  WriteFacts();
  if (!columns_.image) schema.notes.push_back(Summary());
}

void TableSchema::ChooseColumns() {
  columns_ = file_.KeyColumns(true);
  std::set<size_t> taken;
  const auto take = [&](const std::string& name) {
    const size_t column = file_.Find(name);
    if (taken.insert(column).second) return column;
    throw BadInput("store_conf names the column '{}' twice; give it one use", Excerpt(name));
  };
  if (store_.has_label_column()) columns_.label = take(store_.label_column());
  for (const std::string& name : store_.target_column()) columns_.targets.push_back(take(name));
  if (store_.has_window()) columns_.features = columns_.targets;
  for (const std::string& name : store_.column()) {
    if (store_.has_window() && std::ranges::count(columns_.targets, file_.Find(name)) > 0) continue;
    columns_.features.push_back(take(name));
  }
  for (const std::string& name : store_.ignore_column()) take(name);
  for (const std::string& name : store_.category_column()) file_.Find(name);
  for (const std::string& name : store_.date_column()) file_.Find(name);
  for (const std::string& name : store_.text_column()) columns_.texts.push_back(take(name));
  if (!columns_.texts.empty() || columns_.image) return;
  // A weight is not known of new data, and a held-out group is one that training never saw.
  if (columns_.weight) taken.insert(*columns_.weight);
  if (columns_.group) taken.insert(*columns_.group);
  if (columns_.series && SplitKind(store_) == StoreProto::kByGroup) taken.insert(*columns_.series);
  for (size_t column = 0; store_.column().empty() && column < file_.names().size(); ++column) {
    const std::string& name = file_.names()[column];
    // The row numbers that pandas and R write.
    if (taken.contains(column) || name == "Unnamed: 0" || (column == 0 && name.empty())) continue;
    (name.empty() ? unnamed_ : columns_.features)
        .push_back(name.empty() ? column : file_.Find(name));
  }
  if (columns_.features.empty()) {
    throw BadInput("{}: no column is left as a feature. Check the separator.",
                   request_.path.string());
  }
}

void TableSchema::ScanRows() {
  const auto for_each_column = [&](const auto& visit) {
    for (auto* columns : {&features_, &targets_, &labels_}) std::ranges::for_each(*columns, visit);
  };
  file_.ForEachRow(
      [&](const CsvRow& row) { for_each_column([&](ColumnSchema& column) { column.Scan(row); }); });
  file_.SettleDecimalMarks();
  const bool expects_gaps = store_.missing() != StoreProto::kRefuse;
  for_each_column([&](ColumnSchema& column) { column.ClaimMarks(expects_gaps); });
  file_.ForEachKeptRow(columns_, [&](const CsvRow& row) {
    for (const size_t column : unnamed_) {
      if (TableFile::Text(row, column).empty()) continue;
      throw file_.Fault(row.line, column,
                        "has a value, but no name. Name it, or list each `column`.");
    }
    for_each_column([&](ColumnSchema& column) { column.Add(row); });
    ++rows_;
  });
  if (rows_ > 0) return;
  if (file_.Notes().empty()) throw BadInput("{} holds no records", request_.path.string());
  throw BadInput(
      "{}, and none is left. Fill in the label, or name an empty column as ignore_column.",
      file_.Notes().front());
}

// A series goes by its one column of dates, unless the job names another. A mere count of time is
// no feature of it, as later counts lie outside all that training saw.
void TableSchema::ChooseTime() {
  if (!store_.has_window()) return;
  if (const int64_t needed = int64_t{store_.window()} + (targets_.empty() ? 0 : store_.horizon());
      needed > rows_) {
    throw BadInput("{}: `window` and `horizon` take {} rows, and it has {}", request_.path.string(),
                   needed, rows_);
  }
  if (columns_.time) {
    std::erase_if(features_, [&](const ColumnSchema& feature) {
      return feature.column() == columns_.time && !feature.has_dates() && store_.column().empty() &&
             std::ranges::count(columns_.targets, feature.column()) == 0;
    });
    return;
  }
  for (const ColumnSchema& feature : features_) {
    if (!feature.has_dates()) continue;
    if (columns_.time) {
      throw BadInput("{}: '{}' and '{}' both hold dates. Name the rows' own as time_column.",
                     request_.path.string(), Excerpt(file_.names()[*columns_.time]),
                     Excerpt(file_.names()[feature.column()]));
    }
    columns_.time = feature.column();
  }
}

void TableSchema::WriteFacts() {
  DataFactsProto& facts = *store_.mutable_facts();
  facts.clear_feature();
  facts.clear_target();
  const bool standardize = Standardizes(store_);
  // A `shape` that the job gives has a value for each category.
  const bool embeds = !schema_.values_are_targets && (!has_shape_ || store_.has_max_one_hot());
  for (const ColumnSchema& column : features_) {
    ColumnFactsProto& feature = *facts.add_feature() = column.Facts(standardize);
    if (!embeds || feature.category_size() <= store_.max_one_hot()) continue;
    feature.set_embedding_dim(store_.embedding_dim());
    feature.set_embedding_name(request_.layer.name() + "." + feature.name());
  }
  for (const size_t column : columns_.texts) facts.add_feature()->set_name(file_.names()[column]);
  if (columns_.image) facts.add_feature()->set_name(file_.names()[*columns_.image]);
  for (const ColumnSchema& column : targets_) {
    const ColumnFactsProto target = column.Facts(standardize && schema_.scales_targets);
    if (!store_.has_window()) *facts.add_target() = target;
    for (int step = 1; store_.has_window() && step <= store_.horizon(); ++step) {
      (*facts.add_target() = target).set_name(fmt::format("{}+{}", target.name(), step));
    }
  }
  if (columns_.time) {
    facts.mutable_time()->set_name(file_.names()[*columns_.time]);
    facts.mutable_time()->set_date_order(file_.DateOrder(*columns_.time));
  }
  if (labels_.empty()) return;
  if (store_.multi_label()) facts.set_label_separator(labels_[0].LabelSeparators());
  if (facts.class_name_size() > 0) return;
  for (const std::string& word : labels_[0].SortedWords()) facts.add_class_name(word);
}

std::string TableSchema::Summary() const {
  std::vector<std::string> features;
  for (const ColumnFactsProto& feature : store_.facts().feature()) {
    std::string& text = features.emplace_back(feature.name());
    if (IsDate(feature))
      text += fmt::format(" (dates, as {})", Counted(ValueCount(feature), "value"));
    if (feature.category().empty()) continue;
    text += fmt::format(" ({} categories{})", feature.category_size(),
                        IsEmbedded(feature) ? ", embedded" : "");
  }
  return fmt::format("{}: {}, with the features {}", request_.path.string(), Counted(rows_, "row"),
                     Excerpt(Join(features), 300));
}

bool TableSchema::has_numbers() const {
  return !targets_.empty() || std::ranges::any_of(features_, &ColumnSchema::has_numbers);
}

void TableSchema::Measure(std::vector<int64_t> lines) {
  std::ranges::sort(lines);
  for (auto* columns : {&features_, &targets_}) {
    std::ranges::for_each(*columns, &ColumnSchema::ForgetNumbers);
  }
  file_.ForEachRow([&](const CsvRow& row) {
    if (!std::ranges::binary_search(lines, row.line)) return;
    for (auto* columns : {&features_, &targets_}) {
      for (ColumnSchema& column : *columns) column.Measure(row);
    }
  });
  WriteFacts();
}

}  // namespace lionet
