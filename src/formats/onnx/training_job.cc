// A job that fine-tunes a graph on labelled data, with a new head if the net's own does not fit.
#include <algorithm>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/text.h"
#include "data/array/array_file.h"
#include "data/array/npz.h"
#include "data/readers.h"
#include "data/schema.h"
#include "data/values.h"
#include "formats/imported_job.h"
#include "formats/onnx/draft.h"
#include "formats/onnx/head.h"
#include "job/excerpt.h"

namespace lionet::onnx {
namespace {

bool IsVector(const Shape& shape) { return std::ranges::count(shape, 1) + 1 >= std::ssize(shape); }

// The numbers to predict for each record of a file of labels; 0 if it has classes.
int32_t TargetSizeOf(const std::string& path) {
  InputStream file(path);
  const ArrayHeader header = ReadArrayHeader(file, "an IDX or .npy", kLabelsArray);
  if (header.RecordSize() != 1) {
    return static_cast<int32_t>(std::clamp<double>(header.RecordSize(), 0, kMaxRecordValues));
  }
  const StoredBytes body = ReadArrayBody(file, header);
  for (int64_t i = 0; i < header.records; ++i) {
    const size_t bytes = header.type->bytes;
    if (!ToLabel(header.type->Number(body.View(i * bytes, bytes).data()))) return 1;
  }
  return 0;
}

class Tuning {
 public:
  explicit Tuning(Draft& draft)
      : draft_(draft),
        options_(draft.options()),
        signature_(draft.signature()),
        model_(draft.file().model()) {}

  std::string Text() {
    if (!options_.data.text_columns.empty()) {
      throw BadInput("an ONNX file has no tokenizer for --text-column; give token ids as arrays");
    }
    Names sources = draft_.InputNames();
    const DataOptions given = Data();
    StoreProto reading = Reading();
    if (const int32_t size = given.labels ? TargetSizeOf(*given.labels) : 0)
      reading.set_target_size(size);
    const LabelledData data = ReadLabelledData(given, reading, sources[0]);
    const Recipe recipe = RecipeFor(data);
    const std::string labelled = sources[0];
    const std::string inputs = InputLayers(data, recipe, sources);
    const auto net = [&](const std::string& tensor) {
      return draft_.NetLayer(sources,
                             " output: " + Quoted(tensor) +
                                 (Has("BatchNormalization") ? " batch_statistics: true" : ""));
    };

    const Head head = FindHead(model_.graph());
    const bool has_targets = data.train.target_size() > 0;
    const int64_t outputs = has_targets ? data.train.target_size() : data.classes;
    std::string tensor = has_targets ? signature_.outputs[0].name : head.scores;
    const Shape own = draft_.Build(draft_.JobWith(inputs + net(tensor)));
    // Classes that have names are in an order of their own, which the net's need not be.
    const auto is_named = [](const std::string& name) {
      return name.find_first_not_of("0123456789") != std::string::npos;
    };
    const bool fits = ElementCount(own) == outputs && (has_targets || IsVector(own)) &&
                      std::ranges::none_of(data.class_names, is_named);
    if (!fits && has_targets && !IsVector(own)) {
      throw BadInput(
          "{} gives {} for each sample, but {} has {} numbers to predict. For a class "
          "at each place, write the loss as a kOnnxLoss, or use lionet.Job.from_torch",
          options_.model, ToString(own), given.labels.value_or(""), outputs);
    }
    std::string last = draft_.net();
    std::string layers;
    if (!fits) {
      tensor = IsVector(own) ? head.features.value_or(head.scores) : signature_.outputs[0].name;
      layers = NewHead(draft_.Build(draft_.JobWith(inputs + net(tensor))), outputs, last);
      draft_.Note(fmt::format("A new head of {} reads the graph's tensor '{}'",
                              Counted(outputs, "output"), Excerpt(tensor)));
    }
    layers += fmt::format(
        "  layer {{ name: {} type: {} srclayers: {} }}\n", Quoted(draft_.Unused("loss")),
        has_targets ? "kEuclideanLoss" : "kSoftmaxLoss", QuotedList({last, labelled}));
    const std::string text = draft_.JobWith(inputs + net(tensor) + layers, recipe.settings);
    draft_.Build(text);
    return text;
  }

 private:
  bool Has(std::string_view op) const {
    return std::ranges::count(model_.graph().node(), op, &NodeProto::op_type) > 0;
  }

  // The first input as an image of the job's, C x H x W, if it can be one.
  std::optional<Shape> ImageShape() const {
    const Port& port = signature_.inputs[0];
    Shape shape = port.SampleShape();
    if (shape.size() != 3) return std::nullopt;
    if (IsChannelsLast()) std::rotate(shape.begin(), shape.begin() + 2, shape.end());
    if (shape[0] == -1) shape[0] = 3;
    return shape[0] == 1 || shape[0] == 3 ? std::optional(shape) : std::nullopt;
  }

  bool IsChannelsLast() const {
    const Shape shape = signature_.inputs[0].SampleShape();
    return shape.size() == 3 && (shape[0] > 4 || shape[0] == -1) && shape[2] > 0 && shape[2] <= 4;
  }

  // Pixels from 0 to 255 get the scale that most published nets expect, as the file tells none.
  StoreProto Reading() {
    const std::string& path = options_.data.data[0];
    StoreProto store;
    StoreProto labelled;
    if (options_.data.labels) labelled.set_label_path(*options_.data.labels);
    const ReaderTraits& traits = TraitsOf(ImpliedBackend(path, labelled));
    bool has_pixels = traits.images || traits.byte_pixels;
    if (std::error_code absent; traits.takes_label_path && std::filesystem::exists(path, absent)) {
      InputStream file(path);
      const ArrayHeader header = ReadArrayHeader(file, "an IDX or .npy", signature_.inputs[0].name);
      has_pixels = header.type->bytes == 1 && header.record.size() > 1;
    }
    std::optional<Shape> image = ImageShape();
    if (traits.images && !image) {
      throw BadInput("{} holds images, but {} takes samples of {}", path, options_.model,
                     signature_.inputs[0].SampleText());
    }
    if (image) {
      std::ranges::replace(*image, -1, 224);
      SetShape(*image, store);
      if (store.shape(1) >= 64) store.set_min_crop_area(0.5F);
    }
    if (!has_pixels || !IsFloat(signature_.inputs[0].type)) return store;
    store.set_std_value(255);
    const bool has_colour = image && image->front() == 3;
    for (size_t i = 0; has_colour && i < 3; ++i) {
      store.add_channel_mean(std::array{0.485F, 0.456F, 0.406F}[i]);
      store.add_channel_std(std::array{0.229F, 0.224F, 0.225F}[i]);
    }
    draft_.Note(fmt::format(
        "An ONNX file does not say how its images are scaled. The job divides pixels by 255{}; "
        "change its input if the net learnt otherwise",
        has_colour ? " and applies ImageNet's means and deviations" : ""));
    return store;
  }

  // Each input reads its own array of a .npz. The layers after them fit images to the graph.
  std::string InputLayers(LabelledData data, const Recipe& recipe, Names& sources) {
    const std::optional<Shape> image = ImageShape();
    Shape shape = data.shape;
    if (image && shape.size() == 2) shape.insert(shape.begin(), 1);
    const bool is_image = image && shape.size() == 3;
    if (is_image && shape[0] == 1 && image->front() == 3) {
      data.train.set_grey_as_rgb(true);
      if (data.test) data.test->set_grey_as_rgb(true);
    }
    std::string text = InputLayersText(sources[0], "kInput", data.train, data.test, recipe);
    for (size_t i = 1; i < sources.size(); ++i) {
      const auto plain = [](const StoreProto& first) {
        StoreProto store;
        store.set_path(first.path());
        store.set_label_path(first.label_path());
        if (first.has_target_size()) store.set_target_size(first.target_size());
        return store;
      };
      text += InputLayersText(sources[i], "kInput", plain(data.train),
                              data.test ? std::optional(plain(*data.test)) : std::nullopt, recipe);
    }
    const auto add = [&](const char* name, const std::string& settings) {
      const std::string source = std::exchange(sources[0], draft_.Unused(name));
      text += fmt::format("  layer {{ name: {} srclayers: {} {} }}\n", Quoted(sources[0]),
                          Quoted(source), settings);
    };
    if (is_image && std::min((*image)[1], (*image)[2]) > 0 &&
        (shape[1] != (*image)[1] || shape[2] != (*image)[2])) {
      add("resize", fmt::format("type: kResize resize_conf {{ height: {} width: {} }}", (*image)[1],
                                (*image)[2]));
    }
    if (is_image && IsChannelsLast()) {
      add("channels_last", "type: kTranspose transpose_conf { order: [2, 3, 1] }");
    }
    return text;
  }

  // A .npz may hold the labels beside the inputs.
  DataOptions Data() const {
    DataOptions data = options_.data;
    const auto own_labels = [](const std::string& path, std::optional<std::string>& labels) {
      if (!labels && IsNpz(path) && std::ranges::count(NpzNames(path), kLabelsArray) > 0)
        labels = path;
    };
    own_labels(data.data[0], data.labels);
    if (data.test_data) own_labels(*data.test_data, data.test_labels);
    if (signature_.inputs.size() > 1 && !IsNpz(data.data[0])) {
      throw BadInput("{} has the inputs {}; --data must be a .npz with an array of each name",
                     options_.model, Excerpt(Join(draft_.InputNames())));
    }
    return data;
  }

  // A sample's features, of that shape, become one score for each of `outputs`.
  std::string NewHead(const Shape& features, int64_t outputs, std::string& last) {
    std::string text;
    const auto add = [&](const char* name, const std::string& settings) {
      const std::string source = std::exchange(last, draft_.Unused(name));
      text += fmt::format("  layer {{ name: {} srclayers: {} {} }}\n", Quoted(last), Quoted(source),
                          settings);
    };
    if (!IsVector(features) && features.size() <= 4) {
      // A sequence's features come last, and a pooling takes them first.
      if (features.size() == 2)
        add("by_feature", "type: kTranspose transpose_conf { order: [2, 1] }");
      add("pool", fmt::format("type: kAvgPool pooling_conf {{ global: true dimensions: {} }}",
                              features.size() - 1));
    }
    // It starts from nothing, and so has further to go than the rest.
    const std::string faster = fmt::format(" param {{ lr_scale: {:.0f} }}", 3e-3 / Rate());
    add("new_head",
        fmt::format("type: kInnerProduct\n    innerproduct_conf {{ num_output: {} }}{}{}", outputs,
                    faster, faster));
    return text;
  }

  // A small net is seldom a pretrained one, and so has further to go.
  bool IsSmall() const {
    int64_t weights = 0;
    for (const auto& entry : draft_.file().tensors()) weights += ElementCount(entry.second.shape);
    return weights < 1'000'000;
  }

  // A transformer forgets fastest.
  double Rate() const {
    if (IsSmall()) return 1e-3;
    if (Has("MatMul") && (Has("Softmax") || Has("Attention"))) return 5e-5;
    return HasFoldedBatchNorm(model_) ? 1e-4 : 3e-4;
  }

  Recipe RecipeFor(const LabelledData& data) const {
    const Recipe usual = ClassifierRecipe(data, Rate());
    const int64_t batch = RoundUp(usual.batch, signature_.batch.value_or(1));
    if (!IsSmall()) return {batch, usual.hold_out, usual.settings};
    constexpr int64_t kSteps = 1000;
    const int64_t epochs = std::clamp<int64_t>(CeilDiv(kSteps * batch, data.records), 10, 20);
    return FineTuningRecipe(data.records, batch, usual.hold_out, epochs, Rate());
  }

  Draft& draft_;
  const OnnxImportOptions& options_;
  const Signature& signature_;
  const ModelProto& model_;
};

}  // namespace

std::string TrainingJob(Draft& draft) { return Tuning(draft).Text(); }

}  // namespace lionet::onnx
