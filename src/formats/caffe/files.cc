#include "formats/caffe/files.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>

#include "base/fail.h"
#include "base/text.h"
#include "base/utf8.h"
#include "data/file_kind.h"
#include "data/values.h"
#include "formats/caffe/net.h"
#include "job/excerpt.h"
#include "job/parse/text_format.h"

namespace lionet {
namespace {

using Lines = google::protobuf::TextFormat::ParseInfoTree;

// Of entry `index` of the net's `field`: the line of its type.
std::string Place(const std::string& path, const Lines& lines, const char* field, int index,
                  const std::string& name) {
  const auto* list = caffe::Net::descriptor()->FindFieldByName(field);
  const Lines* own = lines.GetTreeForNested(list, index);
  const int line = own == nullptr
                       ? -1
                       : own->GetLocation(list->message_type()->FindFieldByName("type"), -1).line;
  return fmt::format("{}: layer '{}'", TextName{path}.At(line), Excerpt(name));
}

void CheckTypes(const std::string& path, const Lines& lines, const caffe::Net& net) {
  const std::vector<std::string> known = CaffeLayerTypes();
  for (int i = 0; i < net.layer_size(); ++i) {
    const caffe::Layer& layer = net.layer(i);
    if (!layer.has_type() || std::ranges::count(known, layer.type()) > 0) continue;
    throw BadInput("{}: Lionet cannot import Caffe's type '{}'.{} It imports {}.",
                   Place(path, lines, "layer", i, layer.name()), Excerpt(layer.type()),
                   Suggestion(Excerpt(layer.type()), known), Join(known));
  }
}

// Without case and underscores, "INNER_PRODUCT" is "InnerProduct".
std::string TodaysType(caffe::OldLayer::Type type) {
  if (type == caffe::OldLayer::SOFTMAX_LOSS) return "SoftmaxWithLoss";
  std::string old = caffe::OldLayer::Type_Name(type);
  std::erase(old, '_');
  const std::vector<std::string> known = CaffeLayerTypes();
  return *std::ranges::find(known, Lowered(old), Lowered);
}

caffe::Layer Upgraded(const caffe::OldLayer& old) {
  caffe::Layer layer;
  layer.ParseFromString(old.SerializeAsString());
  if (old.has_type()) layer.set_type(TodaysType(old.type()));
  for (int i = 0; i < std::max({old.param_size(), old.blobs_lr_size(), old.weight_decay_size()});
       ++i) {
    caffe::Param& param = *layer.add_param();
    if (i < old.param_size()) param.set_name(old.param(i));
    if (i < old.blobs_lr_size()) param.set_lr_mult(old.blobs_lr(i));
    if (i < old.weight_decay_size()) param.set_decay_mult(old.weight_decay(i));
  }
  return layer;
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
    ParseText(TextName{path}, ReadTextFile(path, "net"), net, lines);
  } catch (const Error&) {
    // The parser stops at the settings of an unknown type, but it is the type that matters.
    CheckTypes(path, lines, net);
    throw;
  }
  CheckTypes(path, lines, net);

  CaffeNet read{path, net.name(), {}};
  for (int i = 0; i < net.input_size(); ++i) read.layers.push_back(OldInput(path, net, i));
  if (net.layers_size() > 0 && net.layer_size() > 0) {
    throw BadInput("{}: it has both `layer` and the older `layers`; use one of the two", path);
  }
  for (int i = 0; i < net.layers_size(); ++i) {
    read.layers.push_back(
        {Upgraded(net.layers(i)), Place(path, lines, "layers", i, net.layers(i).name())});
  }
  for (int i = 0; i < net.layer_size(); ++i) {
    read.layers.push_back({net.layer(i), Place(path, lines, "layer", i, net.layer(i).name())});
  }
  if (read.layers.empty()) throw BadInput("{}: the net has no layers", path);
  if (std::ssize(read.layers) > kMaxLayers) {
    throw BadInput("{}: the net is past the limit of {} layers", path, kMaxLayers);
  }
  for (CaffeLayer& layer : read.layers) {
    caffe::Layer& conf = layer.conf;
    if (!conf.has_type()) throw BadInput("{}: it needs a `type`", layer.place);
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
  ParseText(TextName{path}, ReadTextFile(path, "solver"), solver, lines);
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
