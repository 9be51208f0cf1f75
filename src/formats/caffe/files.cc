#include "formats/caffe/files.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <limits>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "base/utf8.h"
#include "data/file_kind.h"
#include "data/values.h"
#include "formats/caffe/phase.h"
#include "job/excerpt.h"
#include "job/parse/lexer.h"
#include "job/parse/text_format.h"

namespace lionet {
namespace {

using Lines = google::protobuf::TextFormat::ParseInfoTree;

// These say how Caffe runs or where its own files are, and not what it computes.
const std::set<std::string_view> kIdleFields = {
    "average_loss",  "backend",          "debug_info",       "device_id",
    "engine",        "force_backward",   "force_nd_im2col",  "layer_wise_reduce",
    "prefetch",      "root_folder",      "shuffle",          "snapshot_after_train",
    "snapshot_diff", "snapshot_format",  "snapshot_prefix",  "solver_mode",
    "source",        "stable_prod_grad", "test_compute_loss"};

// Without case and underscores, INNER_PRODUCT is "InnerProduct".
std::string TodaysType(std::string_view old) {
  if (old == "SOFTMAX_LOSS") return "SoftmaxWithLoss";
  std::string letters = Lowered(std::string(old));
  std::erase(letters, '_');
  for (const auto& [type, rule] : CaffeRules()) {
    if (Lowered(type) == letters) return type;
  }
  return std::string(old);
}

// Parses a text, less its idle settings. Two fields of 2014 have today's names but other types, so
// `type: RELU` is read as `type: "ReLU"`, and `param: "w"` as `blob_name: "w"`.
void ParseCaffeText(const std::string& path, const char* what, google::protobuf::Message& message,
                    Lines& lines) {
  const std::string given = PlainText({path}, ReadTextFile(path, what));
  const std::vector<Lexeme> tokens = Lex(given);
  std::vector<std::string> words;
  words.reserve(tokens.size());
  for (const Lexeme& token : tokens) words.emplace_back(token.text);
  for (size_t i = 0; i + 3 < tokens.size(); ++i) {
    const Lexeme& value = tokens[i + 2];
    if (words[i + 1] != ":" || value.text == "{" || value.text == "<") continue;
    if (words[i] == "type" && value.kind == Lexeme::kWord) {
      words[i + 2] = '"' + TodaysType(value.text) + '"';
    } else if (words[i] == "param" &&
               tokens[i + (value.text == "[" ? 3 : 2)].kind == Lexeme::kString) {
      words[i] = "blob_name";
    } else if (kIdleFields.contains(words[i])) {
      size_t end = i + (value.text == "-" ? 4 : 3);
      while (end < tokens.size() &&
             (tokens[end].kind == Lexeme::kString || words[end] == "," || words[end] == ";"))
        ++end;
      std::fill_n(&words[i], end - i, "");
    }
  }
  std::string text;
  for (size_t i = 0; i < tokens.size(); ++i) {
    text.append(tokens[i].line - (i == 0 ? 0 : tokens[i - 1].line), '\n');
    text += (tokens[i].spaced ? " " : "") + words[i];
  }
  ParseText([&](int line) { return TextName{path}.At(line); }, text, message, lines);
}

// The net's layers, each with the line of its type. Throws on an unknown type.
std::vector<CaffeLayer> LayersIn(const std::string& path, const Lines& lines,
                                 const caffe::Net& net) {
  const bool old = net.layer().empty();
  const auto* list = caffe::Net::descriptor()->FindFieldByName(old ? "layers" : "layer");
  const auto* type = caffe::Layer::descriptor()->FindFieldByName("type");
  std::vector<std::string> known;
  for (const auto& rule : CaffeRules()) known.push_back(rule.first);
  std::vector<CaffeLayer> layers;
  for (const caffe::Layer& layer : old ? net.layers() : net.layer()) {
    const Lines* own = lines.GetTreeForNested(list, static_cast<int>(layers.size()));
    const int line = own == nullptr ? -1 : own->GetLocation(type, -1).line;
    layers.push_back(
        {layer, fmt::format("{}: layer '{}'", TextName{path}.At(line), Excerpt(layer.name()))});
    if (!layer.has_type() || CaffeRules().contains(layer.type())) continue;
    throw BadInput("{}: Lionet cannot import Caffe's type '{}'.{} It imports {}.",
                   layers.back().place, Excerpt(layer.type()),
                   Suggestion(Excerpt(layer.type()), known), Join(known));
  }
  return layers;
}

void UpgradeParams(caffe::Layer& layer) {
  const int count =
      std::max({layer.blob_name_size(), layer.blobs_lr_size(), layer.weight_decay_size()});
  for (int i = 0; i < count; ++i) {
    caffe::Param& param = i < layer.param_size() ? *layer.mutable_param(i) : *layer.add_param();
    if (i < layer.blob_name_size()) param.set_name(layer.blob_name(i));
    if (i < layer.blobs_lr_size()) param.set_lr_mult(layer.blobs_lr(i));
    if (i < layer.weight_decay_size()) param.set_decay_mult(layer.weight_decay(i));
  }
}

CaffeLayer OldInput(const std::string& path, const caffe::Net& net, int index) {
  CaffeLayer input{{}, fmt::format("{}: input '{}'", path, Excerpt(net.input(index)))};
  input.conf.set_name(net.input(index));
  input.conf.set_type("Input");
  input.conf.add_top(net.input(index));
  caffe::Sizes& shape = *input.conf.mutable_input_param()->add_shape();
  if (net.input_shape_size() == net.input_size()) {
    shape = net.input_shape(index);
  } else if (net.input_dim_size() == 4 * net.input_size()) {
    for (int axis = 0; axis < 4; ++axis) shape.add_dim(net.input_dim(4 * index + axis));
  } else {
    throw BadInput("{}: each `input` needs an `input_shape`, or four `input_dim`", input.place);
  }
  return input;
}

// The whole file is read first, so no length in it can ask for more memory than it takes itself.
void ParseBinary(const std::string& path, const char* what, google::protobuf::Message& message) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) throw BadInput("{}: cannot read the {}: {}", path, what, error.message());
  if (size > std::numeric_limits<int32_t>::max()) {
    throw BadInput("{}: it is past the 2 GiB that a {} can have", path, what);
  }
  std::string bytes(static_cast<size_t>(size), '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes))) {
    throw BadInput("{}: cannot read the {}", path, what);
  }
  if (bytes.starts_with("\x89HDF")) {
    throw BadInput("{}: this is HDF5; save it from Caffe under a name without .h5", path);
  }
  if (!message.ParseFromString(bytes)) {
    throw BadInput("{}: this is no {}, or it is cut short or damaged", path, what);
  }
}

StoredTensor FromBlob(const caffe::Blob& blob, const std::string& subject) {
  StoredTensor tensor{{blob.shape().dim().begin(), blob.shape().dim().end()},
                      {blob.floats().begin(), blob.floats().end()}};
  if (blob.has_num()) tensor.shape = {blob.num(), blob.channels(), blob.height(), blob.width()};
  for (const double value : blob.doubles()) tensor.values.push_back(static_cast<float>(value));
  double count = 1;
  for (const int64_t size : tensor.shape) count *= static_cast<double>(std::max<int64_t>(size, 0));
  if (count != static_cast<double>(tensor.values.size()) || tensor.values.empty()) {
    throw BadInput("{} has the shape [{}], but {}", subject, Excerpt(ToString(tensor.shape)),
                   Counted(std::ssize(tensor.values), "value"));
  }
  if (!AllFinite(tensor.values)) throw BadInput("{} holds a NaN or an infinity", subject);
  return tensor;
}

}  // namespace

CaffeNet ReadCaffeNet(const std::string& path) {
  caffe::Net net;
  Lines lines;
  try {
    ParseCaffeText(path, "net", net, lines);
  } catch (const Error&) {
    // The parser stops at the settings of an unknown type, but it is the type that matters.
    LayersIn(path, lines, net);
    throw;
  }
  CaffeNet read{path, {}};
  for (int i = 0; i < net.input_size(); ++i) read.layers.push_back(OldInput(path, net, i));
  std::ranges::move(LayersIn(path, lines, net), std::back_inserter(read.layers));
  if (net.layers_size() > 0 && net.layer_size() > 0) {
    throw BadInput("{}: it has both `layer` and the older `layers`; use one of the two", path);
  }
  if (read.layers.empty()) throw BadInput("{}: the net has no layers", path);
  if (std::ssize(read.layers) > kMaxLayers) {
    throw BadInput("{}: the net is past the limit of {} layers", path, kMaxLayers);
  }
  for (CaffeLayer& layer : read.layers) {
    caffe::Layer& conf = layer.conf;
    if (!conf.has_type()) throw BadInput("{}: it needs a `type`", layer.place);
    UpgradeParams(conf);
    if (conf.name().empty()) conf.set_name(conf.top().empty() ? conf.type() : conf.top(0));
    const auto is_text = [](const std::string& name) { return IsUtf8(name); };
    if (!is_text(conf.name()) || !std::ranges::all_of(conf.top(), is_text)) {
      throw BadInput("{}: its name is not UTF-8; save the file as UTF-8", layer.place);
    }
  }
  return read;
}

caffe::Solver ReadCaffeSolver(const std::string& path) {
  caffe::Solver solver;
  Lines lines;
  ParseCaffeText(path, "solver", solver, lines);
  return solver;
}

CaffeWeights ReadCaffeWeights(const std::string& path) {
  caffe::Weights file;
  ParseBinary(path, ".caffemodel", file);
  CaffeWeights weights;
  const auto take = [&](auto& layers) {
    for (auto& layer : layers) {
      if (layer.blob().empty()) continue;
      std::vector<StoredTensor>& blobs = weights[layer.name()];
      blobs.clear();
      for (const caffe::Blob& blob : layer.blob()) {
        blobs.push_back(FromBlob(blob, fmt::format("{}: blob {} of layer '{}'", path, blobs.size(),
                                                   Excerpt(layer.name()))));
      }
    }
  };
  take(file.old_layer());
  take(file.layer());
  if (weights.empty()) throw BadInput("{}: it holds no weights. Is it a .caffemodel?", path);
  return weights;
}

StoredTensor ReadCaffeMean(const std::string& path) {
  caffe::Blob blob;
  ParseBinary(path, ".binaryproto", blob);
  StoredTensor mean = FromBlob(blob, path + ": the mean");
  if (mean.shape.size() == 4 && mean.shape[0] == 1) mean.shape.erase(mean.shape.begin());
  if (mean.shape.size() != 3) {
    throw BadInput("{}: the mean is {}, and not one image", path, Excerpt(ToString(mean.shape)));
  }
  return mean;
}

}  // namespace lionet
