#include "store/onnx_file.h"

#include <fcntl.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <fstream>
#include <limits>
#include <sstream>

#include "base/fail.h"
#include "base/text.h"
#include "base/utf8.h"
#include "data/file_kind.h"
#include "job/excerpt.h"
#include "net/onnx/functions.h"
#include "net/onnx/replay.h"
#include "store/foreign_weights.h"
#include "store/safetensors.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;
namespace io = google::protobuf::io;
using google::protobuf::internal::WireFormatLite;
using onnx::TensorProto;

constexpr int64_t kOldestOpset = 7;  // Before it, operands broadcast by other rules.

Error Damaged() { return BadInput("it is damaged, cut short, or no ONNX model"); }

std::string Lookup(const google::protobuf::RepeatedPtrField<onnx::Entry>& entries,
                   std::string_view key) {
  const auto found = std::ranges::find(entries, key, &onnx::Entry::key);
  return found == entries.end() ? "" : found->value();
}

// Some bytes of a file.
struct Extent {
  std::string Read() const {
    if (bytes > onnx::kMostPackedBytes) throw BadInput("a constant has {}", FormatBytes(bytes));
    std::string content(bytes, '\0');
    file->ReadAt(offset, std::as_writable_bytes(std::span(content)));
    return content;
  }

  std::shared_ptr<const File> file;
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

// Walks protobuf's wire format down to the initialisers, to pass over their data. All else is left
// to the generated parser.
class WireReader {
 public:
  WireReader(const fs::path& path, onnx::ModelProto& model, FileTensors& tensors)
      : path_(path), model_(model), tensors_(tensors) {}

  void Read() {
    std::error_code absent;
    const uintmax_t size = fs::file_size(path_, absent);
    if (absent) throw BadInput("cannot read it: {}", absent.message());
    if (size > std::numeric_limits<int>::max()) {
      throw BadInput("it is past an ONNX file's limit of 2 GiB; save it with external data");
    }
    file_ = std::make_shared<const File>(path_, O_RDONLY);
    std::ifstream stream(path_, std::ios::binary);
    io::IstreamInputStream bytes(&stream);
    io::CodedInputStream in(&bytes);
    in.PushLimit(static_cast<int>(size));
    ReadMessage(in, model_, {onnx::ModelProto::kGraphFieldNumber}, [&] {
      ReadMessage(in, *model_.mutable_graph(), {onnx::GraphProto::kInitializerFieldNumber},
                  [&] { ReadInitializer(in); });
    });
    if (!model_.has_graph()) throw Damaged();
    for (onnx::FunctionProto& function : *model_.mutable_functions()) {
      LoadExternal(*function.mutable_node());
    }
    LoadExternal(*model_.mutable_graph()->mutable_node());
  }

 private:
  // Up to the stream's limit. For each of the `taken` fields, `take` reads up to that field's end.
  static void ReadMessage(io::CodedInputStream& in, google::protobuf::Message& message,
                          const std::set<int>& taken, const std::function<void()>& take) {
    std::string rest;
    {
      io::StringOutputStream stream(&rest);
      io::CodedOutputStream out(&stream);
      while (in.BytesUntilLimit() > 0) {
        const uint32_t tag = in.ReadTag();
        if (!taken.contains(WireFormatLite::GetTagFieldNumber(tag)) ||
            WireFormatLite::GetTagWireType(tag) != WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
          if (!WireFormatLite::SkipField(&in, tag, &out)) throw Damaged();
          continue;
        }
        int length = 0;
        if (!in.ReadVarintSizeAsInt(&length) || length > in.BytesUntilLimit()) throw Damaged();
        const io::CodedInputStream::Limit outer = in.PushLimit(length);
        take();
        in.PopLimit(outer);
      }
    }
    if (!message.MergeFromString(rest)) throw Damaged();
  }

  // A packed list of floats has the same bytes as their raw form.
  void ReadInitializer(io::CodedInputStream& in) {
    TensorProto& tensor = *model_.mutable_graph()->add_initializer();
    std::optional<Extent> data;
    ReadMessage(in, tensor, {TensorProto::kRawDataFieldNumber, TensorProto::kFloatDataFieldNumber},
                [&] {
                  data = Extent{file_, static_cast<uint64_t>(in.CurrentPosition()),
                                static_cast<uint64_t>(in.BytesUntilLimit())};
                  if (!in.Skip(in.BytesUntilLimit())) throw Damaged();
                });
    try {
      if (tensor.data_location() == TensorProto::EXTERNAL) data = External(tensor);
      Place(tensor, data);
    } catch (const Error& error) {
      throw BadInput("its initialiser '{}': {}", Excerpt(tensor.name()), error.what());
    }
  }

  void Place(TensorProto& tensor, const std::optional<Extent>& data) {
    static const std::map<onnx::Type, const char*> kFloats = {{onnx::Type::kFloat, "F32"},
                                                              {onnx::Type::kDouble, "F64"},
                                                              {onnx::Type::kFloat16, "F16"},
                                                              {onnx::Type::kBfloat16, "BF16"}};
    if (!names_.insert(tensor.name()).second) throw BadInput("another has the same name");
    const auto type = static_cast<onnx::Type>(tensor.data_type());
    Shape shape(tensor.dims().begin(), tensor.dims().end());
    if (!kFloats.contains(type) || onnx::Product(shape) == 0) {
      if (data) tensor.set_raw_data(data->Read());
      return;
    }
    if (shape.empty()) shape = {1};
    if (data) {
      CheckSize(tensor, data->bytes);
      tensors_[tensor.name()] = {shape, kFloats.at(type), data->file, data->offset};
    } else {
      // Listed as numbers, they have no bytes in the file that could be read as they are.
      const onnx::Numbers numbers = NumbersOf(onnx::ArrayOf(tensor));
      if (!converted_) converted_ = std::make_shared<const File>(File::InMemory(path_));
      converted_->WriteAt(converted_bytes_, std::as_bytes(std::span(numbers)));
      tensors_[tensor.name()] = {shape, "F64", converted_, converted_bytes_};
      converted_bytes_ += numbers.size() * sizeof(double);
    }
    TensorProto bare;
    bare.set_name(tensor.name());
    bare.set_data_type(tensor.data_type());
    bare.set_data_location(TensorProto::EXTERNAL);
    *bare.mutable_dims() = tensor.dims();
    tensor = bare;
  }

  static uint64_t SizeOf(const TensorProto& tensor) {
    return onnx::Product({tensor.dims().begin(), tensor.dims().end()}) *
           BytesOf(onnx::TypeOf(tensor.data_type()));
  }

  static void CheckSize(const TensorProto& tensor, uint64_t bytes) {
    if (bytes == SizeOf(tensor)) return;
    throw BadInput("it has {} bytes, but its shape needs {}", bytes, SizeOf(tensor));
  }

  // A model may itself be a link, as in Hugging Face's cache. Its data may then lie beside either
  // the link or the file.
  fs::path Beside(const std::string& location) const {
    std::error_code absent;
    const fs::path folder = fs::absolute(path_).parent_path();
    const fs::path relative = fs::path(location).lexically_normal();
    const fs::path own = fs::canonical(path_, absent).parent_path();
    const auto climbs = [](const fs::path& path) { return path.empty() || *path.begin() == ".."; };
    const auto outside = [&] {
      return BadInput("its data '{}' lies outside the model's folder", Excerpt(location));
    };
    if (relative.is_absolute() || climbs(relative) || location.find('\0') != std::string::npos) {
      throw outside();
    }
    fs::path file = fs::canonical(folder / relative, absent);
    if (absent) file = fs::canonical(own / relative, absent);
    if (absent) {
      throw BadInput("its data is in '{}', which is not beside the model", Excerpt(location));
    }
    if (climbs(file.lexically_relative(fs::canonical(folder, absent))) &&
        climbs(file.lexically_relative(own))) {
      throw outside();
    }
    if (!fs::is_regular_file(file, absent)) throw BadInput("'{}' is no file", Excerpt(location));
    return file;
  }

  // It leaves the tensor without its reference.
  Extent External(TensorProto& tensor) {
    const auto number = [&](const char* key, uint64_t otherwise) {
      const std::string text = Lookup(tensor.external_data(), key);
      const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), otherwise);
      if (text.empty() || (error == std::errc() && end == text.data() + text.size()))
        return otherwise;
      throw BadInput("its data has the {} '{}'", key, Excerpt(text));
    };
    const fs::path path = Beside(Lookup(tensor.external_data(), "location"));
    std::shared_ptr<const File>& file = external_[path];
    if (!file) file = std::make_shared<const File>(path, O_RDONLY);
    const Extent extent{file, number("offset", 0), number("length", SizeOf(tensor))};
    CheckSize(tensor, extent.bytes);
    if (const uintmax_t size = fs::file_size(path);
        extent.offset > size || extent.bytes > size - extent.offset) {
      throw BadInput("{} is cut short, or is another model's", path.string());
    }
    tensor.clear_external_data();
    tensor.clear_data_location();
    // Many tensors may name the same bytes, so the files' sizes are no bound on what is held.
    if (!onnx::IsFloat(onnx::TypeOf(tensor.data_type()))) Hold(extent.bytes);
    return extent;
  }

  void Hold(uint64_t bytes) {
    if ((held_ += bytes) <= onnx::kMostPackedBytes) return;
    throw BadInput("its constants are past the limit of {}", FormatBytes(onnx::kMostPackedBytes));
  }

  // The tensors inside nodes are constants.
  void LoadExternal(google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes) {
    const auto load = [&](TensorProto& tensor) {
      if (tensor.data_location() != TensorProto::EXTERNAL) return;
      const Extent extent = External(tensor);
      Hold(extent.bytes);
      tensor.set_raw_data(extent.Read());
    };
    for (onnx::NodeProto& node : nodes) {
      for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_t()) load(*attribute.mutable_t());
        if (!attribute.has_g()) continue;
        std::ranges::for_each(*attribute.mutable_g()->mutable_initializer(), load);
        LoadExternal(*attribute.mutable_g()->mutable_node());
      }
    }
  }

  const fs::path& path_;
  onnx::ModelProto& model_;
  FileTensors& tensors_;
  std::set<std::string> names_;
  std::shared_ptr<const File> file_;
  std::map<fs::path, std::shared_ptr<const File>> external_;
  std::shared_ptr<const File> converted_;
  uint64_t converted_bytes_ = 0;
  uint64_t held_ = 0;
};

// The texts between single quotes.
std::vector<std::string> QuotedWords(const std::string& text) {
  std::vector<std::string> words;
  std::istringstream stream(text);
  for (std::string word; std::getline(stream, word, '\'') && std::getline(stream, word, '\'');) {
    words.push_back(word);
  }
  return words;
}

// What torch.export records: the module's parameters, and what each folded tensor was made of.
class TorchRecord {
 public:
  explicit TorchRecord(const onnx::GraphProto& graph) {
    std::istringstream lines(
        Lookup(graph.metadata_props(), "pkg.torch.export.ExportedProgram.graph_signature"));
    for (std::string line; std::getline(lines, line);) {
      const bool is_parameter = line.find(": PARAMETER") != std::string::npos;
      for (const std::string& name : QuotedWords(line)) known_[name] = is_parameter;
    }
    const auto is_parameter = [&](const std::string& name) { return Learns(name).value_or(false); };
    for (const onnx::ValueInfoProto& info : graph.value_info()) {
      const std::string from =
          Lookup(info.metadata_props(), "pkg.onnxscript.optimizer.folded_from");
      if (known_.empty() || from.empty()) continue;
      known_.emplace(info.name(), std::ranges::any_of(QuotedWords(from), is_parameter));
    }
  }

  bool empty() const { return known_.empty(); }
  std::optional<bool> Learns(const std::string& name) const {
    return known_.contains(name) ? std::optional(known_.at(name)) : std::nullopt;
  }

 private:
  std::map<std::string, bool> known_;
};

std::string StartOf(const fs::path& path) {
  std::string start(3, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start;
}

bool IsFinite(const FileTensor& tensor) {
  FileTensors one = {{"", tensor}};
  Scan(one);
  return one[""].finite;
}

}  // namespace

bool IsOnnxFile(const fs::path& path) {
  std::error_code absent;
  if (!fs::is_regular_file(path, absent)) return Ending(path) == ".onnx" && !IsThere(path);
  return Ending(path) == ".onnx" || (StartsAsOnnx(StartOf(path)) && !IsSafetensors(path));
}

OnnxFile::OnnxFile(const fs::path& path) : path_(path) {
  try {
    WireReader(path, model_, tensors_).Read();
    if (const int64_t opset = OpsetOf(model_); opset < kOldestOpset) {
      throw BadInput("its opset is {}, and the oldest that Lionet reads is {}", opset,
                     kOldestOpset);
    }
    InlineFunctions(model_);
    UntieMergedTensors();
  } catch (const Error& error) {
    const auto kind = StartsAsOnnx(StartOf(path)) ? std::nullopt : DescribeForeignWeights(path);
    throw BadInput("{}: {}", path.string(), kind ? "it " + *kind : error.what());
  }
}

void OnnxFile::AddCopy(const std::string& name, const std::string& copy) {
  onnx::GraphProto& graph = *model_.mutable_graph();
  TensorProto tensor = *std::ranges::find(graph.initializer(), name, &TensorProto::name);
  tensor.set_name(copy);
  if (tensors_.emplace(copy, tensors_.at(name)).second) *graph.add_initializer() = tensor;
}

// An exporter stores equal tensors once, though they must part as they train. PyTorch's older one
// then restores each name by an Identity. The newer one may leave a new batch norm with one tensor
// of ones for both its scale and its variance.
void OnnxFile::UntieMergedTensors() {
  auto& nodes = *model_.mutable_graph()->mutable_node();
  const bool restores_names =
      model_.producer_name() == "pytorch" && TorchRecord(model_.graph()).empty();
  for (onnx::NodeProto& node : nodes) {
    if (OpOf(node) != "Identity" || node.input_size() != 1 || node.output_size() != 1 ||
        !tensors_.contains(node.input(0)) || !restores_names) {
      continue;
    }
    AddCopy(node.input(0), node.output(0));
    node.clear_output();  // So nothing needs it.
  }
  const std::map<std::string, std::string> uses = UsesOf(model_.graph());
  for (onnx::NodeProto& node : nodes) {
    for (int i = 3; OpOf(node) == "BatchNormalization" && i < node.input_size(); ++i) {
      const std::string name = node.input(i);
      if (!tensors_.contains(name) || name.empty() || uses.at(name) == "s" || node.output().empty())
        continue;
      node.set_input(i, node.output(0) + (i == 3 ? ".running_mean" : ".running_var"));
      AddCopy(name, node.input(i));
    }
  }
}

std::set<std::string> OnnxFile::Weights() const {
  std::map<std::string, std::string> uses = UsesOf(model_.graph());
  const TorchRecord record(model_.graph());
  std::set<std::string> weights;
  for (const auto& [name, tensor] : tensors_) {
    const auto is_used = [&, &use = uses[name]](const char* letters) {
      return use.find_first_of(letters) != std::string::npos;
    };
    if (is_used("c") || !is_used("-wfs") || !IsUtf8(name)) continue;
    // PyTorch's older exporter writes its constants as nodes, which an optimiser may have moved
    // here.
    const bool is_own = name.find("Constant") == std::string::npos &&
                        (model_.producer_name() == "pytorch" || ElementCount(tensor.shape) > 1);
    const bool learns = record.Learns(name).value_or(
        is_used("wf") || (record.empty() && is_own && IsFinite(tensor)));
    if (learns || is_used("s")) weights.insert(name);
  }
  return weights;
}

onnx::ModelProto OnnxFile::WithConstants(const std::set<std::string>& parameters) const {
  onnx::ModelProto model = model_;
  model.DiscardUnknownFields();
  model.clear_metadata_props();
  model.mutable_graph()->clear_metadata_props();
  model.mutable_graph()->clear_value_info();
  uint64_t bytes = model.ByteSizeLong();
  for (TensorProto& tensor : *model.mutable_graph()->mutable_initializer()) {
    if (!IsParameter(tensor) || parameters.contains(tensor.name())) continue;
    const FileTensor& stored = tensors_.at(tensor.name());
    const Extent data{stored.file, stored.offset,
                      ElementCount(stored.shape) * ElementBytes(stored.type)};
    if ((bytes += data.bytes) > onnx::kMostPackedBytes / 2) {
      throw BadInput("{}: its graph and constants are past the limit of {}", path_.string(),
                     FormatBytes(onnx::kMostPackedBytes / 2));
    }
    if (stored.type == "F64") tensor.set_data_type(static_cast<int>(onnx::Type::kDouble));
    tensor.set_raw_data(data.Read());
    tensor.clear_data_location();
  }
  return model;
}

}  // namespace lionet
