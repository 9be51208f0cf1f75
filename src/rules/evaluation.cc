// Rules that hold validation and tests to training: other records, read in the same way.
#include <algorithm>
#include <filesystem>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "data/dataset.h"
#include "data/schema_inference.h"
#include "data/table/table.h"
#include "data/text/data_files.h"
#include "job/phases.h"
#include "rules/input_files.h"
#include "rules/rule_set.h"

namespace lionet::rules {
namespace {

// The store input that takes this one's place in training: by name, or as the same source of a
// layer that both phases have, or as the only one of each. Null if there is none.
const LayerProto* Counterpart(const PhaseNet& net, const LayerProto& input) {
  if (TraitsOf(input).role != Role::kInput) return nullptr;
  const LayerProto* known = TrainingInput(net.job().proto(), input);
  if (known != nullptr && (known->name() == input.name() || net.net().inputs.size() == 1)) {
    return known;
  }
  const Layers training = net.job().Layers(kTrain);
  const auto named = [&](const std::string& name) {
    const auto found = std::ranges::find(training, name, &LayerProto::name);
    return found == training.end() ? nullptr : *found;
  };
  for (const LayerProto* reader : net.wiring().layers()) {
    const auto& sources = reader->srclayers();
    const auto position = std::ranges::find(sources, input.name()) - sources.begin();
    const LayerProto* twin = position < sources.size() ? named(reader->name()) : nullptr;
    if (twin == nullptr || twin->srclayers_size() != sources.size()) continue;
    const LayerProto* source = named(twin->srclayers(static_cast<int>(position)));
    if (source != nullptr && IsStoreInput(*source)) return source;
  }
  return nullptr;
}

// The product of the factors of the layers that follow an input.
double PreprocessScale(const Job& job, Phase phase, const LayerProto& input) {
  double scale = 1;
  const LayerProto* last = &input;
  for (const LayerProto* layer : job.Layers(phase)) {
    const double factor = TraitsOf(*layer).factor;
    if (factor == 1) continue;
    if (std::ranges::count(Upstream(job, phase, *layer), last) == 0) continue;
    scale *= factor;
    last = layer;
  }
  return scale;
}

// "`mean_value`, `std_value`": the means and deviations that two inputs give differently. Files
// that cannot be read may be copies of each other.
std::vector<std::string> DifferingStatistics(const StoreProto& a, const StoreProto& b,
                                             bool readable) {
  const auto differ = [&](const std::string& one, const std::string& other) {
    return readable ? one != other : one.empty() != other.empty();
  };
  std::vector<std::string> fields;
  if (differ(a.mean_file(), b.mean_file())) fields.emplace_back("`mean_file`");
  if (differ(a.std_file(), b.std_file())) fields.emplace_back("`std_file`");
  if (a.mean_value() != b.mean_value()) fields.emplace_back("`mean_value`");
  if (a.std_value() != b.std_value()) fields.emplace_back("`std_value`");
  if (!std::ranges::equal(a.channel_mean(), b.channel_mean()))
    fields.emplace_back("`channel_mean`");
  if (!std::ranges::equal(a.channel_std(), b.channel_std())) fields.emplace_back("`channel_std`");
  return fields;
}

bool HasStatisticsAtHand(const Job& job, const StoreProto& store) {
  const auto readable = [&](const std::string& path) {
    return path.empty() || (IsAtHand(job, path) && store.shape_size() > 0);
  };
  return readable(store.mean_file()) && readable(store.std_file());
}

// An evaluation's table is recoded by the facts of training, whatever it says itself.
bool ContradictsFacts(const StoreProto& store) {
  return store.has_standardize() &&
         std::ranges::any_of(store.facts().feature(), [&](const ColumnFactsProto& column) {
           return column.has_mean() && column.has_offset() != store.standardize();
         });
}

bool RecodesColumns(const StoreProto& store) {
  return std::ranges::any_of(store.facts().feature(), [](const ColumnFactsProto& column) {
    return column.has_offset() || column.category_size() > 0;
  });
}

// None if they are not at hand.
std::set<std::filesystem::path> TextFiles(const Job& job, const LayerProto& input) try {
  std::set<std::filesystem::path> files;
  std::error_code absent;
  for (const std::filesystem::path& file : DataFiles(job, input)) {
    files.insert(std::filesystem::weakly_canonical(file, absent));
  }
  return files;
} catch (const Error&) {
  return {};
}

// A folder, a pattern or a `more_path` of training may take in the file of an evaluation.
void TextFilesAreUnseen(const PhaseNet& net, const LayerProto& input, const LayerProto& trained) {
  if (&input == &trained || !IsTextInput(input) || !IsTextInput(trained)) return;
  const std::set<std::filesystem::path> own = TextFiles(net.job(), input);
  const std::set<std::filesystem::path> training = TextFiles(net.job(), trained);
  const auto both =
      std::ranges::find_if(own, [&](const auto& file) { return training.contains(file); });
  // Of the very same files, `hold_out` decides what each reads.
  if (both == own.end() || (own == training && ReadSameFile(net.job(), trained, input))) return;
  net.job().RefuseUnlessAllowed(
      kTestOnTraining,
      fmt::format("{}: it would evaluate {}, which training ({}) reads too; move that file, or "
                  "name only the others for training",
                  net.At(input), both->string(), net.job().Where(trained)));
}

}  // namespace

// Records that are held out and never read are only lost to training.
void HeldOutIsRead(const PhaseNet& net) {
  const Job& job = net.job();
  for (const NetInput& input : net.net().inputs) {
    const LayerProto& layer = *input.layer;
    const auto reads_them = [&](const LayerProto& other) {
      return (InPhase(other, kVal) || InPhase(other, kTest)) &&
             other.store_conf().hold_out() == layer.store_conf().hold_out() &&
             (&other == &layer || ReadSameFile(job, other, layer));
    };
    if (layer.store_conf().hold_out() == 0 || IsTextInput(layer) ||
        std::ranges::any_of(job.proto().neuralnet().layer(), reads_them)) {
      continue;
    }
    throw BadInput(
        "{}: layer '{}' holds records out, and no input of kVal or kTest reads them; add `include: "
        "kVal`, or give such an input the same `path` and `hold_out`",
        job.Where(layer.store_conf(), "hold_out"), layer.name());
  }
}

// A larger `hold_out` than training's takes in training records, and so does none at all. A job
// that holds nothing out anywhere plainly evaluates its training data.
void HeldOutIsUnseen(const PhaseNet& net) {
  const Job& job = net.job();
  for (const NetInput& input : net.net().inputs) {
    const float own = input.layer->store_conf().hold_out();
    for (const LayerProto* trained : job.Layers(kTrain)) {
      TextFilesAreUnseen(net, *input.layer, *trained);
      if (!IsInput(*trained) || !ReadSameFile(job, *trained, *input.layer) ||
          own == trained->store_conf().hold_out() ||
          (own > 0 && own < trained->store_conf().hold_out())) {
        continue;
      }
      job.RefuseUnlessAllowed(
          kTestOnTraining,
          fmt::format("{}: it would evaluate records of {} that training reads too, as its "
                      "`hold_out` is {} and training's ({}) is {}; give both the same",
                      net.At(*input.layer), trained->store_conf().path(), own, job.Where(*trained),
                      trained->store_conf().hold_out()));
    }
  }
}

// A table's numbers are standardised and its words become categories; a CSV of numbers is left as
// it is.
void ColumnsAreReadAlike(const PhaseNet& net) {
  const Job& job = net.job();
  for (const NetInput& input : net.net().inputs) {
    const LayerProto& layer = *input.layer;
    const LayerProto* training = Counterpart(net, layer);
    const bool is_table = IsTable(layer.store_conf());
    if (training == nullptr || is_table == IsTable(training->store_conf()) ||
        !TraitsOf(job, layer).takes_columns || !TraitsOf(job, *training).takes_columns ||
        !RecodesColumns((is_table ? layer : *training).store_conf())) {
      continue;
    }
    throw BadInput(
        "{}: layer '{}' reads {}, but its training input ({}) reads {}. Give both the same "
        "settings for columns, such as `label_column`.",
        job.Where(layer.store_conf()), layer.name(),
        is_table ? "a table, and recodes its columns" : "numbers as they are",
        job.Where(training->store_conf()),
        is_table ? "numbers as they are" : "a table, and recodes its columns");
  }
}

// The weights fit the numbers that training gave them. Settings that come to the same are alike.
void InputsAreScaledAlike(const PhaseNet& net) {
  const Job& job = net.job();
  for (const NetInput& input : net.net().inputs) {
    const LayerProto& layer = *input.layer;
    const LayerProto* training = Counterpart(net, layer);
    if (training == nullptr) continue;
    const StoreProto& trained = training->store_conf();
    const double scale = PreprocessScale(job, net.phase(), layer);
    const double trained_scale = PreprocessScale(job, kTrain, *training);
    const bool readable = HasStatisticsAtHand(job, trained);
    std::vector<std::string> fields = DifferingStatistics(layer.store_conf(), trained, readable);
    if (scale != trained_scale) fields.emplace_back("the `scale` of kImagePreprocess");
    if (!fields.empty() && readable &&
        Scaling(job, layer, scale).Equals(Scaling(job, *training, trained_scale))) {
      fields.clear();
    }
    if (training != &layer && ContradictsFacts(layer.store_conf())) {
      fields.emplace_back("`standardize`");
    }
    if (fields.empty()) continue;
    job.RefuseUnlessAllowed(
        kOtherScaling,
        fmt::format("{}: in {} it is scaled otherwise than the training input ({}), by {}; give "
                    "both the same",
                    net.At(layer), Phase_Name(net.phase()), job.Where(*training),
                    Join(fields, " and ")));
  }
}

}  // namespace lionet::rules
