#include "store/onnx_wire.h"

#include <fcntl.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <limits>

#include "base/fail.h"
#include "base/text.h"
#include "job/excerpt.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;
namespace io = google::protobuf::io;
using google::protobuf::internal::WireFormatLite;
using onnx::TensorProto;

Error Damaged() { return BadInput("it is damaged, cut short, or no ONNX model"); }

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
    held_ += bytes;
    if (held_ <= onnx::kMostPackedBytes) return;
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

}  // namespace

void ReadOnnxWire(const fs::path& path, onnx::ModelProto& model, FileTensors& tensors) {
  WireReader(path, model, tensors).Read();
}

}  // namespace lionet
