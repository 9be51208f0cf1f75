#include "data/input_checks.h"

#include <algorithm>
#include <optional>

#include "base/fail.h"
#include "base/text.h"
#include "data/dataset.h"
#include "data/survey.h"
#include "data/table/table.h"
#include "job/phases.h"

namespace lionet {
namespace {

bool ChangesValues(const StoreProto& store) {
  return std::ranges::any_of(store.facts().feature(), [](const ColumnFactsProto& column) {
    return column.has_offset() || column.category_size() > 0;
  });
}

void CheckReadAlike(const Job& job, const LayerProto& layer, const LayerProto& training) {
  const bool is_table = IsTable(layer.store_conf());
  if (is_table == IsTable(training.store_conf()) || BackendOf(job, layer) != "textfile" ||
      BackendOf(job, training) != "textfile" ||
      !ChangesValues((is_table ? layer : training).store_conf())) {
    return;
  }
  throw BadInput(
      "{}: layer '{}' reads {}, but its training input ({}) reads {}. Give both the same settings "
      "for columns, such as `label_column`.",
      job.Where(layer.store_conf()), layer.name(),
      is_table ? "a table, and recodes its columns" : "numbers as they are",
      job.Where(training.store_conf()),
      is_table ? "numbers as they are" : "a table, and recodes its columns");
}

// Nothing if the data is elsewhere, can be read only once, or is not Lionet's to read.
std::optional<int64_t> RecordCount(const Job& job, const LayerProto& layer, Phase phase) {
  std::error_code absent;
  const auto status = std::filesystem::status(job.ResolveInput(layer.store_conf().path()), absent);
  if (!std::filesystem::exists(status) || std::filesystem::is_other(status) ||
      layer.store_conf().shape().empty() || BackendOf(job, layer).empty()) {
    return std::nullopt;
  }
  return OpenDataset(job, layer, 0, phase)->size();
}

// Why record i of one input will not meet record i of the other, or "".
std::string Unpairing(const Job& job, const LayerProto& one, const LayerProto& other, Phase phase) {
  const StoreProto& a = one.store_conf();
  const StoreProto& b = other.store_conf();
  if (a.shuffle() != b.shuffle()) return "differ in `shuffle`";
  if (a.random_skip() != b.random_skip()) return "differ in `random_skip`";
  if (a.hold_out() != b.hold_out()) return "differ in `hold_out`";
  const std::optional<int64_t> first = RecordCount(job, one, phase);
  const std::optional<int64_t> second = RecordCount(job, other, phase);
  if (!first || !second || first == second) return "";
  return fmt::format("have {} and {}", *first, Counted(*second, "record"));
}

}  // namespace

// A part that is held out and never read is surely not what was meant.
void CheckHeldOutIsRead(const Job& job, const LayerProto& layer) {
  if (layer.store_conf().hold_out() == 0 || InPhase(layer, kVal) || InPhase(layer, kTest)) return;
  for (const LayerProto& other : job.proto().neuralnet().layer()) {
    if (&other == &layer || other.store_conf().path() != layer.store_conf().path()) continue;
    if (other.store_conf().hold_out() == layer.store_conf().hold_out()) return;
  }
  throw BadInput(
      "{}: layer '{}' holds records out, and no input of kVal or kTest reads them; add `include: "
      "kVal`, or give such an input the same `path` and `hold_out`",
      job.Where(layer.store_conf(), "hold_out"), layer.name());
}

std::vector<std::string> CheckInputsAgree(const Job& job, Phase phase) {
  std::vector<const LayerProto*> inputs = job.Layers(phase);
  std::erase_if(inputs, [](const LayerProto* layer) { return !IsStoreInput(*layer); });
  std::vector<std::string> warnings;
  for (const LayerProto* layer : inputs) {
    const StoreProto& store = layer->store_conf();
    const std::string unpairing =
        layer == inputs.front() ? "" : Unpairing(job, *inputs.front(), *layer, phase);
    if (!unpairing.empty()) {
      warnings.push_back(fmt::format(
          "{}: in {}, the inputs '{}' and '{}' {}, so their records are not paired",
          job.Where(store), Phase_Name(phase), inputs.front()->name(), layer->name(), unpairing));
    }
    const LayerProto* training = TrainingInput(job.proto(), *layer);
    if (training == nullptr || (inputs.size() > 1 && training->name() != layer->name())) continue;
    CheckReadAlike(job, *layer, *training);
    const StoreProto& trained = training->store_conf();
    if (store.path() == trained.path() && store.hold_out() > trained.hold_out()) {
      warnings.push_back(fmt::format(
          "{}: layer '{}' evaluates records that training reads too; give the training input ({}) "
          "the same `hold_out`",
          job.Where(store, "hold_out"), layer->name(), job.Where(trained)));
    }
  }
  return warnings;
}

}  // namespace lionet
