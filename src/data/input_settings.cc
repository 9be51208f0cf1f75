#include "data/input_settings.h"

#include "base/fail.h"
#include "data/schema.h"
#include "data/text/windows.h"
#include "job/findings.h"
#include "job/phases.h"

namespace lionet {

std::string SettingPlace(const Job& job, const LayerProto& layer, const std::string& field) {
  const std::string where = IsTextInput(layer) ? job.Where(layer.char_rnn_conf(), field)
                                               : job.Where(layer.store_conf(), field);
  return fmt::format("{}: layer '{}'", where, layer.name());
}

std::filesystem::path FindFile(const Job& job, const LayerProto& layer, const std::string& field,
                               const std::string& path) {
  if (path.empty()) {
    throw BadInput("{} has no data: set {} in its {}", SettingPlace(job, layer, field), field,
                   IsTextInput(layer) ? "char_rnn_conf" : "store_conf");
  }
  std::filesystem::path found = job.ResolveInput(path);
  std::error_code error;
  if (std::filesystem::exists(found, error)) return found;
  std::string reason = error ? error.message() : "there is no such file";
  if (!error && found.is_relative()) reason += " in the working directory or beside the job file";
  throw BadInput("{}: cannot read {}: {}. Fetch the data, or correct the path.",
                 SettingPlace(job, layer, field), path, reason);
}

std::string BackendOfType(const LayerProto& layer) {
  if (IsTextInput(layer)) return kTextBackend;
  if (layer.store_conf().has_label_path()) return "";
  if (layer.type() == kRecordInput) return "kvfile";
  return layer.type() == kCSVInput ? "textfile" : "";
}

bool IsSingaInput(const LayerProto& layer) { return !IsType(layer, kInput); }

bool IsTable(const StoreProto& store) {
  const int named = store.target_column_size() + store.column_size() + store.ignore_column_size() +
                    store.category_column_size();
  return named > 0 || store.has_label_column() || store.has_missing() || store.standardize() ||
         store.has_has_header() || store.has_decimal_mark();
}

int64_t RecordSize(const Job& job, const LayerProto& layer) {
  // A window has one token more than the net reads: the last label.
  if (IsTextInput(layer)) return int64_t{layer.char_rnn_conf().unroll_len()} + 1;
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

int64_t Overlap(const LayerProto& layer) {
  return IsTextInput(layer) && Shuffles(layer, kTrain) ? layer.char_rnn_conf().unroll_len() : 1;
}

std::optional<bool> GivenShuffle(const LayerProto& layer) {
  const auto of = [](const auto& conf) {
    return conf.has_shuffle() ? std::optional(conf.shuffle()) : std::nullopt;
  };
  return IsTextInput(layer) ? of(layer.char_rnn_conf()) : of(layer.store_conf());
}

void SetShuffle(LayerProto& layer, bool shuffle) {
  IsTextInput(layer) ? layer.mutable_char_rnn_conf()->set_shuffle(shuffle)
                     : layer.mutable_store_conf()->set_shuffle(shuffle);
}

bool Shuffles(const LayerProto& layer, Phase phase) {
  if (IsTextInput(layer) && phase != kTrain) return false;
  return GivenShuffle(layer).value_or(phase == kTrain && FactsOf(layer).shuffles());
}

const DataFactsProto& FactsOf(const LayerProto& input) {
  return IsTextInput(input) ? input.char_rnn_conf().facts() : input.store_conf().facts();
}

DataFactsProto& FactsOf(LayerProto& input) {
  return IsTextInput(input) ? *input.mutable_char_rnn_conf()->mutable_facts()
                            : *input.mutable_store_conf()->mutable_facts();
}

LayerProto InputPatch(const LayerProto& input) {
  LayerProto patch = Selector(input);
  if (IsTextInput(input)) patch.set_type(input.type());
  return patch;
}

}  // namespace lionet
