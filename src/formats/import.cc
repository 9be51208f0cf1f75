#include "formats/import.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/text.h"
#include "data/array/array_file.h"
#include "data/schema_inference.h"
#include "formats/caffe/net.h"
#include "formats/caffe/weights.h"
#include "formats/job_text.h"
#include "job/excerpt.h"
#include "job/phases.h"
#include "launch/console.h"
#include "predict/output_file.h"
#include "predict/question.h"
#include "store/file.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHeading = "# Imported from Caffe's";

// Caffe's files name others from the folder that Caffe ran in; they are often beside them instead.
std::optional<std::string> FindNamed(const std::string& name, const std::string& by) {
  const fs::path folder = fs::path(by).parent_path();
  for (const fs::path& path : {fs::path(name), folder / name, folder / fs::path(name).filename()}) {
    if (std::error_code absent; fs::is_regular_file(path, absent)) return path.string();
  }
  return std::nullopt;
}

CaffeNet ReadNetOf(const ImportOptions& options, const std::string& name) {
  if (options.net) return ReadCaffeNet(*options.net);
  if (!options.solver) throw BadInput("give a net's .prototxt, or a --solver that names one");
  if (const auto path = FindNamed(name, *options.solver)) return ReadCaffeNet(*path);
  throw BadInput("{}: cannot find its net '{}'; name the net's file on the command line",
                 *options.solver, Excerpt(name));
}

Shape ImageShape(const std::string& text) {
  const Shape shape = ParseShape(text);
  if (shape.size() == 3) return shape;
  throw BadInput("--shape is an image's channels, height and width, such as 1x28x28");
}

// What only shapes can tell: whether a layer would compute something else than Caffe's.
void CheckAgainstCaffe(const LayerProto& layer, const Shape& source, const Shape& output) {
  const LayerTraits traits = TraitsOf(layer);
  const bool takes_classes =
      traits.meaning == Meaning::kClassScores || traits.role == Role::kMetric;
  if (takes_classes && ElementCount(source) != source[0]) {
    throw BadInput("layer '{}': it is imported for one label a sample, and its scores are {}",
                   Excerpt(layer.name()), ToString(source));
  }
  const PoolingProto& pool = layer.pooling_conf();
  if (!pool.round_up() || pool.pad() + pool.pad_x() + pool.pad_y() > 0) return;
  for (const bool across : {false, true}) {
    const auto size = [&](const Shape& shape) { return shape[shape.size() - (across ? 1 : 2)]; };
    const int64_t kernel = pool.has_kernel() ? pool.kernel()
                           : across          ? pool.kernel_x()
                                             : pool.kernel_y();
    const int64_t stride = pool.has_stride() ? pool.stride()
                           : across          ? pool.stride_x()
                                             : pool.stride_y();
    if (size(source) < kernel || CeilDiv(size(source) - kernel, stride) + 1 == size(output))
      continue;
    throw BadInput(
        "layer '{}': Caffe's last window lies wholly outside its images of {}; give it "
        "`round_mode: FLOOR`",
        Excerpt(layer.name()), ToString(source));
  }
}

class Importer {
 public:
  explicit Importer(const ImportOptions& options)
      : options_(options),
        solver_(options.solver ? ReadCaffeSolver(*options.solver) : caffe::Solver()),
        net_(ReadNetOf(options, solver_.has_net() ? solver_.net() : solver_.train_net())) {}

  void Run() {
    const fs::path output = options_.output;
    const fs::path weights_file = fs::path(output).replace_extension(".safetensors");
    const fs::path mean_file = fs::path(output).replace_extension(".mean.npy");
    if (output == weights_file) throw BadInput("--output is the job file, such as net.conf");
    const std::optional<StoredTensor> mean = ReadMean();
    Translate(mean, mean ? mean_file.filename().string() : "");
    CheckOutput(output);
    if (options_.weights) CheckSideFile(weights_file);
    if (mean) CheckSideFile(mean_file);

    job_.set_name(output.stem().string());
    if (options_.weights) job_.add_checkpoint_path(weights_file.filename().string());
    const std::string text = fmt::format(
        "{} {}.\n{}", kHeading, Excerpt(fs::path(net_.path).filename().string()), JobText(job_));
    const Shape shape = InputShape(job_);
    const std::vector<float> values =
        mean ? FitMean(*mean, shape, options_.bgr) : std::vector<float>();
    const Checkpoint checkpoint = Verify(text);
    if (mean) {
      const std::string header = NpyHeader({1, shape[0], shape[1], shape[2]});
      ReplaceFile(
          mean_file,
          {header, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)}});
      PrintLine("Wrote the mean to " + mean_file.string());
    }
    if (options_.weights) {
      WriteCheckpoint(weights_file, checkpoint);
      PrintLine(fmt::format("Wrote {} to {}", Counted(std::ssize(checkpoint.tensors), "parameter"),
                            weights_file.string()));
    }
    ReplaceFile(output, {text});
    PrintLine(fmt::format("Wrote {} to {}", Counted(job_.neuralnet().layer_size(), "layer"),
                          output.string()));
    for (const std::string& note : notes_) PrintLine(note);
  }

 private:
  void CheckOutput(const fs::path& path) const {
    std::vector<std::string> read = found_files_;
    for (const auto& file : {options_.solver, options_.weights, options_.mean, options_.data,
                             options_.labels, options_.test_data, options_.test_labels}) {
      if (file) read.push_back(*file);
    }
    CheckOutputFile(path, read);
    if (IsThere(path) && !options_.overwrite) {
      throw BadInput("{} exists; name another --output, or add --overwrite", path.string());
    }
  }

  // The user has not named it, so --overwrite covers it only if it is the earlier import's.
  void CheckSideFile(const fs::path& path) const {
    std::stringstream earlier;
    earlier << std::ifstream(options_.output).rdbuf();
    const std::string job = earlier.str();
    if (IsThere(path) && (job.find(kHeading) == std::string::npos ||
                          job.find('"' + path.filename().string() + '"') == std::string::npos)) {
      throw BadInput(
          "{} exists, and no earlier import to {} wrote it; move it away, or name another --output",
          path.string(), options_.output);
    }
    CheckOutput(path);
  }

  // Empty if only the data can tell.
  Shape InputShape(const JobProto& job) const {
    const auto input =
        std::ranges::find(job.neuralnet().layer(), imported_.input, &LayerProto::name);
    return {input->store_conf().shape().begin(), input->store_conf().shape().end()};
  }

  std::optional<StoredTensor> ReadMean() {
    if (options_.mean) return ReadCaffeMean(*options_.mean);
    for (const CaffeLayer& layer : net_.layers) {
      const std::string name = TransformOf(layer.conf).mean_file();
      if (name.empty()) continue;
      if (const auto path = FindNamed(name, net_.path)) {
        return ReadCaffeMean(found_files_.emplace_back(*path));
      }
      if (options_.weights) {
        throw BadInput("{}: the weights need its mean_file '{}', which is not there; give --mean",
                       layer.place, Excerpt(name));
      }
      notes_.insert(
          fmt::format("The mean_file '{}' is not there, so the job subtracts no mean: "
                      "give --mean, or set `mean_value` in its inputs",
                      Excerpt(name)));
    }
    return std::nullopt;
  }

  void Translate(const std::optional<StoredTensor>& mean, const std::string& mean_file) {
    const auto found = [](const std::optional<std::string>& path) -> std::optional<std::string> {
      if (!path) return path;
      if (std::error_code absent; fs::exists(*path, absent)) return fs::absolute(*path).string();
      throw BadInput("cannot read {}: there is no such file", *path);
    };
    CaffeData data{.train = {found(options_.data), found(options_.labels)},
                   .test = {found(options_.test_data), found(options_.test_labels)},
                   .shape = options_.shape ? ImageShape(*options_.shape) : Shape(),
                   .mean_file = mean_file,
                   .bgr = options_.bgr,
                   .accumulated = std::max(1, solver_.iter_size())};
    const auto is_input = [](const CaffeLayer& layer) { return layer.conf.type() == "Input"; };
    if (mean && data.shape.empty() && std::ranges::none_of(net_.layers, is_input))
      data.shape = mean->shape;

    const bool apart = solver_.has_test_net() && !options_.net;
    const CaffeNet test_net = apart ? ReadNetOf(options_, solver_.test_net()) : net_;
    found_files_.insert(found_files_.end(), {net_.path, test_net.path});
    imported_ = ImportNet(net_, test_net, data);
    if (options_.solver) job_ = ImportSolver(solver_, *options_.solver, notes_);
    *job_.mutable_neuralnet() = imported_.net;
    notes_.merge(imported_.notes);
    if (!imported_.trains) return;
    if (!options_.data) {
      notes_.insert(
          "Lionet does not read Caffe's databases: set the `path` of each input in the "
          "job, or import with --data and --test-data");
    } else if (!options_.test_data) {
      job_.set_test_steps(0);
      notes_.insert("Without --test-data, the job has `test_steps: 0`");
    }
  }

  // Reads the job back, builds its nets, and fits the weights to them.
  Checkpoint Verify(const std::string& text) {
    // No line of a job that is not yet written helps in a message.
    const std::string mark = "<imported>";
    ParameterTable table(0);
    try {
      JobSource source;
      source.path = mark;
      source.text = text;
      const Job job = WithSchemas(Job(source), {.phases = {kTrain, kTest}, .only_shapes = true});
      for (const Phase phase : {kTrain, kTest}) Build(job, phase, table);
      return options_.weights ? FitWeights(*options_.weights, net_.path, imported_, table, notes_)
                              : Checkpoint();
    } catch (const Error& error) {
      std::string_view message = error.what();
      if (!message.starts_with(mark) && !message.starts_with("layer '")) throw;
      if (message.starts_with(mark)) message.remove_prefix(message.find(": ") + 2);
      const bool of_solver = options_.solver && !message.starts_with("layer '");
      throw Error(error.kind(), fmt::format("{}, as a job: {}",
                                            of_solver ? *options_.solver : net_.path, message));
    }
  }

  void Build(const Job& job, Phase phase, ParameterTable& table) {
    const std::vector<const LayerProto*> layers = job.Layers(phase);
    for (const LayerProto* layer : layers) {
      if (!IsInput(*layer) || layer->store_conf().shape_size() > 0) continue;
      if (phase == kTest || !options_.weights) return;
      throw BadInput(
          "{}: it does not say how large a sample of '{}' is; give {}", net_.path,
          Excerpt(layer->name()),
          layer->name() == imported_.input ? "--shape, such as 1x28x28" : "--data and --labels");
    }
    if (layers.empty()) return;
    const Shape sizes = InputShape(job.proto());
    const bool colour = sizes.size() == 3 && sizes[0] == 3;
    if (options_.bgr && !colour) throw BadInput("--bgr needs images of 3 channels");
    if (colour && options_.weights && !options_.bgr) {
      notes_.insert(
          "Lionet reads images as RGB. If these weights learnt from BGR, as Caffe's "
          "ImageNet models did, import with --bgr");
    }
    std::map<std::string, Shape> shapes;
    for (const LayerSummary& layer : BuildPredictingNet(job, phase, table).layers) {
      shapes[layer.name] = layer.shape;
    }
    for (const LayerProto* layer : layers) {
      if (layer->srclayers().empty()) continue;
      CheckAgainstCaffe(*layer, shapes.at(layer->srclayers(0)), shapes.at(layer->name()));
    }
  }

  const ImportOptions& options_;
  const caffe::Solver solver_;
  const CaffeNet net_;
  ImportedNet imported_;
  JobProto job_;
  std::set<std::string> notes_;
  std::vector<std::string> found_files_;  // Those that were read, and that no option need name.
};

}  // namespace

Shape ParseShape(std::string text) {
  std::ranges::replace_if(
      text, [](char letter) { return letter == ',' || letter == 'x'; }, ' ');
  std::istringstream words(text);
  Shape shape;
  while (!(words >> std::ws).eof() && words >> shape.emplace_back()) {
  }
  if (shape.empty() || std::ranges::min(shape) < 1) {
    throw BadInput(
        "--shape is a sample's sizes: for an image, channels, height and width, such as 1x28x28");
  }
  return shape;
}

void ImportCaffe(const ImportOptions& options) { Importer(options).Run(); }

}  // namespace lionet
