#include "formats/fine_tuning.h"

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/text.h"
#include "data/dataset.h"
#include "data/schema_inference.h"
#include "data/text/text_column.h"
#include "formats/imported_job.h"
#include "launch/console.h"

namespace lionet {
namespace {

constexpr int64_t kFewestSteps = 60;  // With fewer, AdamW hardly moves the weights.
constexpr int64_t kMostEpochs = 20;

// A field on each line.
std::string StoreText(const StoreProto& store) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetUseShortRepeatedPrimitives(true);
  printer.SetUseUtf8StringEscaping(true);
  printer.SetInitialIndentLevel(3);
  std::string text;
  printer.PrintToString(store, &text);
  return text;
}

StoreProto StoreOf(const std::string& path, const std::optional<std::string>& labels,
                   const DataOptions& options, StoreProto store) {
  if (std::error_code absent; !std::filesystem::exists(Absolute(path), absent)) {
    throw BadInput("cannot read {}: there is no such file or folder", path);
  }
  store.set_path(Absolute(path));
  if (labels) store.set_label_path(Absolute(*labels));
  if (options.label_column) store.set_label_column(*options.label_column);
  if (options.encoding) store.set_encoding(*options.encoding);
  const ReaderTraits& traits = TraitsOf(ImpliedBackend(store.path(), store));
  if (traits.takes_label_path && !labels) {
    throw BadInput("{} has no labels; name their file as --labels, or --test-labels", path);
  }
  if (store.std_value() == 255 && traits.holds_scaled_pixels &&
      traits.holds_scaled_pixels({LayerProto::default_instance(), path, 0, false, nullptr})) {
    throw BadInput(
        "{}: it holds small fractions, but the model reads pixels from 0 to 255, and scales them "
        "itself. Save the pixels unscaled",
        path);
  }
  if (traits.images) return store;
  for (const char* crop : {"resize", "stretch", "bicubic", "crop_rounds_down", "min_crop_area"}) {
    StoreProto::GetReflection()->ClearField(&store,
                                            StoreProto::descriptor()->FindFieldByName(crop));
  }
  if (!traits.takes_columns) store.clear_text_column();
  if (store.text_column().empty()) store.clear_shape();
  return store;
}

}  // namespace

std::vector<std::string> DataOptions::Files() const {
  std::vector<std::string> files = data;
  for (const auto* file : {&test_data, &labels, &test_labels}) {
    if (*file) files.push_back(**file);
  }
  return files;
}

LabelledData ReadLabelledData(const DataOptions& options, const StoreProto& reading,
                              const std::string& name) {
  if (options.data.size() != 1) throw BadInput("only a language model takes a second --data");
  LabelledData data;
  data.train = StoreOf(options.data[0], options.labels, options, reading);
  if (options.test_data) {
    data.test = StoreOf(*options.test_data, options.test_labels, options, reading);
    data.test->clear_min_crop_area();
  }
  const std::string net = InputLayersText(name, "kInput", data.train, data.test, {});
  const Job job = WithSchemas(UnwrittenJob("--data", "neuralnet {\n" + net + "}"),
                              {.phases = {kTrain, kTest}, .print = PrintLine});
  const LayerProto& input = *job.Layers(kTrain).front();
  const auto& names = input.store_conf().facts().class_name();
  data.class_names.assign(names.begin(), names.end());
  data.shape = RecordShape(input.store_conf());
  const bool has_classes = reading.target_size() == 0;
  const std::unique_ptr<Dataset> records = OpenDataset(job, input, has_classes ? kMaxClasses : 0);
  data.records = records->size();
  if (!has_classes) return data;
  data.classes = names.size();
  for (int64_t i = 0; names.empty() && i < data.records; ++i) {
    data.classes = std::max(data.classes, int64_t{records->Label(i)} + 1);
  }
  if (data.classes < 2) {
    throw BadInput("{} has one class, which leaves nothing to learn", options.data[0]);
  }
  if (reading.has_padding_index())
    data.lengths = UnpaddedLengths(*records, reading.padding_index());
  if (data.test) OpenDataset(job, *job.Layers(kTest).front(), data.classes, kTest);
  return data;
}

Recipe FineTuningRecipe(int64_t samples, int64_t batch, double hold_out, int64_t epochs,
                        double rate) {
  const int64_t per_epoch = CeilDiv(samples, batch);
  epochs = std::clamp(CeilDiv(kFewestSteps, per_epoch), epochs, kMostEpochs);
  const int64_t steps = epochs * per_epoch;
  std::string settings = fmt::format(
      "train_epochs: {}\n"
      "disp_freq: {}\n"
      "updater {{\n"
      "  type: kAdamW weight_decay: 0.01 clip_norm: 1\n"
      "  learning_rate {{ type: kCosine base_lr: {:.1g} warmup_steps: {} }}\n"
      "}}\n",
      epochs, std::clamp<int64_t>(steps / 12, 1, 20), rate,
      std::clamp<int64_t>(steps / 20, 2, 200));
  if (hold_out > 0) {
    settings +=
        fmt::format("validate_freq: {}\nkeep_best: \"loss\"\n", std::min<int64_t>(steps / 4, 500));
  }
  return {batch, hold_out, settings};
}

Recipe ClassifierRecipe(const LabelledData& data, double rate) {
  constexpr int64_t kFewestToHoldOut = 10;  // In each class, on average.
  constexpr double kMostHeldOut = 2000;
  // Batch norm needs several samples. A batch grows while an epoch keeps 16 steps.
  const auto batch = std::bit_floor(std::clamp<uint64_t>(data.records / 16, 8, 32));
  const double hold_out = data.records < kFewestToHoldOut * data.classes
                              ? 0
                              : std::min(0.1, kMostHeldOut / static_cast<double>(data.records));
  return FineTuningRecipe(data.records, static_cast<int64_t>(batch), hold_out,
                          data.records > 100'000 ? 2 : 3, rate);
}

std::string InputLayersText(const std::string& name, const std::string& type,
                            const StoreProto& train, const std::optional<StoreProto>& test,
                            const Recipe& recipe, const std::string& more) {
  const auto layer = [&](const StoreProto& store, const std::string& phases, double hold_out) {
    return fmt::format(
        "  layer {{\n"
        "    name: {} type: {}{}\n"
        "    store_conf {{\n"
        "{}      {}batchsize: {}{}\n"
        "    }}\n"
        "  }}\n",
        Quoted(name), type, test ? " include: " + phases : "", StoreText(store),
        more.empty() ? "" : more + " ", recipe.batch,
        hold_out > 0 ? fmt::format(" hold_out: {:.2g}", hold_out) : "");
  };
  return layer(train, recipe.hold_out > 0 ? "[kTrain, kVal]" : "kTrain", recipe.hold_out) +
         (test ? layer(*test, "kTest", 0) : "");
}

}  // namespace lionet
