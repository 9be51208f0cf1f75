#include "formats/onnx/import.h"

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/text.h"
#include "data/array/array_file.h"
#include "data/array/npz.h"
#include "data/readers.h"
#include "data/schema.h"
#include "data/schema_inference.h"
#include "data/values.h"
#include "driver/onnx_graphs.h"
#include "driver/weights.h"
#include "formats/imported_job.h"
#include "formats/onnx/head.h"
#include "job/excerpt.h"
#include "launch/console.h"
#include "predict/question.h"
#include "store/onnx_file.h"

namespace lionet {
namespace {

using onnx::Names;
using onnx::Port;

bool IsFixed(const Port& port) {
  return port.shape && std::ranges::count(port.SampleShape(), -1) == 0;
}

bool IsVector(const Shape& shape) { return std::ranges::count(shape, 1) + 1 >= std::ssize(shape); }

// A record has at least one axis.
void SetShape(const Shape& shape, StoreProto& store) {
  for (const int64_t size : shape.empty() ? Shape{1} : shape) {
    if (size > kMaxRecordValues) throw BadInput("an input of {} is too large", ToString(shape));
    store.add_shape(static_cast<int32_t>(size));
  }
}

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

class Importer {
 public:
  explicit Importer(const OnnxImportOptions& options)
      : options_(options), file_(options.model), signature_(SignatureOf(options.model, file_)) {
    for (const Port& port : signature_.inputs) taken_.insert(port.name);
    net_ = Unused("net");
    if (options.shape) GiveShape(*options.shape);
  }

  void Run() {
    std::vector<std::string> read = options_.data.Files();
    read.push_back(options_.model);
    CheckJobFile(options_.output, options_.overwrite, read);
    const std::string body = options_.data.data.empty() ? Predicting() : Training();
    const std::string text =
        fmt::format("name: {}\n{}", Quoted(JobName(options_.output, read)), body);
    ReplaceFile(options_.output, {text});
    PrintLine(fmt::format("Wrote {}: {} weights in {}", options_.output, weights_,
                          Counted(std::ssize(parameters_), "parameter")));
    if (!parameters_.empty()) PrintLine("They are: " + Excerpt(SomeNames(parameters_), 1000));
    if (HasFoldedBatchNorm(file_.model())) {
      PrintLine(
          "The exporter has folded batch norm into the weights. The net predicts the same, but "
          "trains without it, and so needs a small learning rate. To keep it, export with "
          "optimize=False (do_constant_folding=False under dynamo=False), or use "
          "lionet.Job.from_torch");
    }
    for (const std::string& note : notes_) PrintLine(note);
  }

 private:
  static onnx::Signature SignatureOf(const std::string& path, const OnnxFile& file) {
    try {
      return onnx::Signature(file.model().graph());
    } catch (const Error& error) {
      throw BadInput("{}: {}", path, error.what());
    }
  }

  std::string Unused(std::string name) {
    while (!taken_.insert(name).second) name += "_";
    return name;
  }

  // It is for each input whose free sizes it fits.
  void GiveShape(const Shape& shape) {
    const auto fits = [](int64_t size, int64_t given) { return size == -1 || size == given; };
    bool is_used = false;
    for (Port& port : signature_.inputs) {
      if (port.shape && !std::ranges::equal(port.SampleShape(), shape, fits)) continue;
      port = {port.name, port.type, shape, std::nullopt};
      is_used = true;
    }
    if (is_used) return;
    throw BadInput("--shape {} fits no input of {}, whose first takes samples of {}",
                   ToString(shape), options_.model, signature_.inputs[0].SampleText());
  }

  bool Has(std::string_view op) const {
    return std::ranges::count(file_.model().graph().node(), op, &onnx::NodeProto::op_type) > 0;
  }

  // An input without data. Its free sizes are `guess` or, if that is 0, left for the data to tell.
  std::string BareInputs(int64_t guess) const {
    constexpr int64_t kValuesAtOnce = 1 << 21;
    int64_t values = 0;
    for (const Port& port : signature_.inputs) {
      values += IsFixed(port) ? ElementCount(port.SampleShape()) : kValuesAtOnce / 8;
    }
    const int64_t batch = std::bit_floor(std::clamp<uint64_t>(kValuesAtOnce / values, 1, 64));
    std::string text;
    for (const Port& port : signature_.inputs) {
      Shape shape = port.SampleShape();
      std::ranges::replace(shape, -1, guess);
      StoreProto store;
      if (IsFixed(port) || guess > 0) SetShape(shape, store);
      std::string sizes = ToString({store.shape().begin(), store.shape().end()});
      for (size_t at = 0; (at = sizes.find('x')) != std::string::npos;) sizes.replace(at, 1, ", ");
      text += fmt::format("  layer {{ name: {} type: kInput store_conf {{ {}batchsize: {} }} }}\n",
                          Quoted(port.name), store.shape().empty() ? "" : "shape: [" + sizes + "] ",
                          RoundUp(batch, signature_.batch.value_or(1)));
    }
    return text;
  }

  std::string NetLayer(const Names& sources, const std::string& settings = "") const {
    return fmt::format(
        "  layer {{\n"
        "    name: {} type: kOnnx srclayers: {}\n"
        "    onnx_conf {{ path: {}{} }}\n"
        "  }}\n",
        Quoted(net_), QuotedList(sources), Quoted(Absolute(options_.model).string()), settings);
  }

  Names InputNames() const {
    Names names;
    for (const Port& port : signature_.inputs) names.push_back(port.name);
    return names;
  }

  std::string JobWith(const std::string& layers, const std::string& settings = "") const {
    return fmt::format("checkpoint_path: {}\n{}\nneuralnet {{\n{}}}\n",
                       Quoted(Absolute(options_.model).string()), settings, layers);
  }

  // Builds the job's net, and returns the shape of one sample of the ONNX layer's output.
  Shape Build(const std::string& text) {
    try {
      const Job job =
          WithOnnxGraphs(WithSchemas(UnwrittenJob(options_.output, text), {.phases = {kTrain}}));
      ParameterTable table(0);
      const Net net = BuildPredictingNet(job, kTrain, table);
      weights_ = table.WeightCount();
      parameters_.clear();
      for (const Parameter& parameter : table.parameters()) parameters_.push_back(parameter.name);
      return std::ranges::find(net.layers, net_, &LayerSummary::name)->shape;
    } catch (const Error& error) {
      std::string_view message = error.what();
      const std::string place = fmt::format("{}: layer '{}': ", options_.output, net_);
      if (!message.starts_with(place)) throw;
      throw Error(error.kind(),
                  fmt::format("{}: {}", options_.model, message.substr(place.size())));
    }
  }

  // Returns a size for the inputs' free axes with which the net can be built.
  int64_t WorkingGuess() {
    const bool is_fixed = std::ranges::all_of(signature_.inputs, IsFixed);
    std::optional<Error> first;
    for (const int64_t guess : {32, 224, 256, 8}) {
      try {
        Build(JobWith(BareInputs(guess) + NetLayer(InputNames())));
        return guess;
      } catch (const Error& error) {
        if (is_fixed) throw;
        if (!first) first = error;
      }
    }
    throw BadInput("{}. The free sizes of its inputs were taken to be 32; --shape gives others",
                   first.value().what());
  }

  std::string Predicting() {
    if (!options_.data.Files().empty() || options_.data.label_column) {
      throw BadInput("--test-data, --labels and --label-column need --data");
    }
    const int64_t guess = WorkingGuess();
    const std::string net = NetLayer(InputNames());
    std::string outputs;
    for (const Port& port : signature_.outputs) {
      if (signature_.outputs.size() == 1) break;
      const std::string layer = fmt::format(
          "  layer {{ name: {} type: kOnnxOutput srclayers: {} onnx_conf {{ output: {} }} }}\n",
          Quoted(Unused(port.name)), Quoted(net_), Quoted(port.name));
      try {
        Build(JobWith(BareInputs(guess) + net + layer));
        outputs += layer;
      } catch (const Error&) {
        notes_.push_back(fmt::format("The output '{}' has no row for each sample, and is left out",
                                     Excerpt(port.name)));
      }
    }
    if (!outputs.empty())
      outputs = "  # For --layer. By default the last layer answers.\n" + outputs;
    if (!std::ranges::all_of(signature_.inputs, IsFixed)) {
      notes_.emplace_back("Its inputs have free sizes, which `predict` takes from the data");
    }
    return JobWith(BareInputs(0) + outputs + net);
  }

  // ---- With --data.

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
    const ReaderTraits& traits = TraitsOf(ImpliedBackend(path));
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
    notes_.push_back(fmt::format(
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
      const std::string source = std::exchange(sources[0], Unused(name));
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
                     options_.model, Excerpt(Join(InputNames())));
    }
    return data;
  }

  // A sample's features, of that shape, become one score for each of `outputs`.
  std::string NewHead(const Shape& features, int64_t outputs, double rate, std::string& last) {
    std::string text;
    const auto add = [&](const char* name, const std::string& settings) {
      const std::string source = std::exchange(last, Unused(name));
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
    const std::string faster = fmt::format(" param {{ lr_scale: {:.0f} }}", 3e-3 / rate);
    add("new_head",
        fmt::format("type: kInnerProduct\n    innerproduct_conf {{ num_output: {} }}{}{}", outputs,
                    faster, faster));
    return text;
  }

  // A small net is seldom a pretrained one, and a transformer forgets fastest.
  double Rate() const {
    int64_t weights = 0;
    for (const auto& entry : file_.tensors()) weights += ElementCount(entry.second.shape);
    if (weights < 1'000'000) return 1e-3;
    if (Has("MatMul") && (Has("Softmax") || Has("Attention"))) return 5e-5;
    return HasFoldedBatchNorm(file_.model()) ? 1e-4 : 3e-4;
  }

  std::string Training() {
    if (!options_.data.text_columns.empty()) {
      throw BadInput("an ONNX file has no tokenizer for --text-column; give token ids as arrays");
    }
    Names sources = InputNames();
    const DataOptions given = Data();
    StoreProto reading = Reading();
    if (const int32_t size = given.labels ? TargetSizeOf(*given.labels) : 0)
      reading.set_target_size(size);
    const LabelledData data = ReadLabelledData(given, reading, sources[0]);
    const double rate = Rate();
    Recipe recipe = ClassifierRecipe(data, rate);
    recipe.batch = RoundUp(recipe.batch, signature_.batch.value_or(1));
    const std::string labelled = sources[0];
    const std::string inputs = InputLayers(data, recipe, sources);
    const auto net = [&](const std::string& tensor) {
      return NetLayer(sources, " output: " + Quoted(tensor) +
                                   (Has("BatchNormalization") ? " batch_statistics: true" : ""));
    };

    const onnx::Head head = FindHead(file_.model().graph());
    const bool has_targets = data.train.target_size() > 0;
    const int64_t outputs = has_targets ? data.train.target_size() : data.classes;
    std::string tensor = has_targets ? signature_.outputs[0].name : head.scores;
    const Shape own = Build(JobWith(inputs + net(tensor)));
    // Classes that have names are in an order of their own, which the net's need not be.
    const auto is_named = [](const std::string& name) {
      return name.find_first_not_of("0123456789") != std::string::npos;
    };
    const bool fits = ElementCount(own) == outputs && (has_targets || IsVector(own)) &&
                      std::ranges::none_of(data.class_names, is_named);
    if (!fits && has_targets && !IsVector(own)) {
      throw BadInput("{} gives {} for each sample, but {} has {} numbers to predict",
                     options_.model, ToString(own), given.labels.value_or(""), outputs);
    }
    std::string last = net_;
    std::string layers;
    if (!fits) {
      tensor = IsVector(own) ? head.features.value_or(head.scores) : signature_.outputs[0].name;
      layers = NewHead(Build(JobWith(inputs + net(tensor))), outputs, rate, last);
      notes_.push_back(fmt::format("A new head of {} reads the graph's tensor '{}'",
                                   Counted(outputs, "output"), Excerpt(tensor)));
    }
    layers +=
        fmt::format("  layer {{ name: {} type: {} srclayers: {} }}\n", Quoted(Unused("loss")),
                    has_targets ? "kEuclideanLoss" : "kSoftmaxLoss", QuotedList({last, labelled}));
    const std::string text = JobWith(inputs + net(tensor) + layers, recipe.settings);
    Build(text);
    return text;
  }

  const OnnxImportOptions& options_;
  const OnnxFile file_;
  onnx::Signature signature_;
  std::set<std::string> taken_;  // The names of the job's layers.
  std::string net_;
  // Of the net that was built last.
  int64_t weights_ = 0;
  Names parameters_;
  Names notes_;
};

}  // namespace

void ImportOnnx(const OnnxImportOptions& options) { Importer(options).Run(); }

}  // namespace lionet
