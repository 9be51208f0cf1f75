#include "data/input_settings.h"

#include "base/fail.h"
#include "data/schema.h"
#include "job/phases.h"

namespace lionet {

std::string SettingPlace(const Job& job, const LayerProto& layer, const std::string& field) {
  return fmt::format("{}: layer '{}'", job.Where(layer.store_conf(), field), layer.name());
}

std::filesystem::path FindFile(const Job& job, const LayerProto& layer, const std::string& field,
                               const std::string& path) {
  if (path.empty()) {
    throw BadInput("{} has no data: set {} in its store_conf", SettingPlace(job, layer, field),
                   field);
  }
  std::filesystem::path found = job.ResolveInput(path);
  std::error_code error;
  if (std::filesystem::exists(found, error)) return found;
  std::string reason = error ? error.message() : "there is no such file";
  if (!error && found.is_relative()) reason += " in the working directory or beside the job file";
  throw BadInput("{}: cannot read {}: {}. Fetch the data, or correct the path.",
                 SettingPlace(job, layer, field), path, reason);
}

bool IsTable(const StoreProto& store) {
  const int named = store.target_column_size() + store.column_size() + store.ignore_column_size() +
                    store.category_column_size() + store.text_column_size() +
                    store.date_column_size();
  return named > 0 || store.has_label_column() || store.has_missing() || store.standardize() ||
         store.has_has_header() || store.has_decimal_mark() || store.has_weight_column() ||
         store.has_group_column() || store.has_time_column() || store.has_series_column() ||
         store.has_window() || store.has_image_column() || store.has_mask_column() ||
         store.multi_label();
}

int64_t RecordSize(const Job& job, const LayerProto& layer) {
  int64_t size = 1;
  for (const int32_t axis : layer.store_conf().shape()) {
    size *= axis;
    if (size > kMaxRecordValues) {
      throw BadInput("{}: the shape is past the limit of 2^26 values in a record",
                     SettingPlace(job, layer, "shape"));
    }
  }
  return size;
}

bool Shuffles(const LayerProto& layer, Phase phase) {
  const StoreProto& store = layer.store_conf();
  if (IsTextInput(layer) && phase != kTrain) return false;
  return store.has_shuffle() ? store.shuffle() : phase == kTrain && store.facts().shuffles();
}

}  // namespace lionet
