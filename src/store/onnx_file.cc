#include "store/onnx_file.h"

#include <algorithm>
#include <fstream>

#include "base/fail.h"
#include "base/text.h"
#include "base/utf8.h"
#include "data/file_kind.h"
#include "job/excerpt.h"
#include "net/onnx/functions.h"
#include "net/onnx/replay.h"
#include "store/foreign_weights.h"
#include "store/onnx_torch.h"
#include "store/onnx_wire.h"
#include "store/safetensors.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;
using onnx::TensorProto;

constexpr int64_t kOldestOpset = 7;  // Before it, operands broadcast by other rules.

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
    ReadOnnxWire(path, model_, tensors_);
    if (const int64_t opset = OpsetOf(model_); opset < kOldestOpset) {
      throw BadInput("its opset is {}, and the oldest that Lionet reads is {}", opset,
                     kOldestOpset);
    }
    InlineFunctions(model_);
    onnx::UntieMergedTensors(model_, tensors_);
  } catch (const Error& error) {
    const auto kind = StartsAsOnnx(StartOf(path)) ? std::nullopt : DescribeForeignWeights(path);
    throw BadInput("{}: {}", path.string(), kind ? "it " + *kind : error.what());
  }
}

std::set<std::string> OnnxFile::Weights() const {
  std::map<std::string, std::string> uses = UsesOf(model_.graph());
  const onnx::TorchRecord record(model_.graph());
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
    const uint64_t size = ElementCount(stored.shape) * ElementBytes(stored.type);
    bytes += size;
    if (bytes > onnx::kMostPackedBytes / 2) {
      throw BadInput("{}: its graph and constants are past the limit of {}", path_.string(),
                     FormatBytes(onnx::kMostPackedBytes / 2));
    }
    if (stored.type == "F64") tensor.set_data_type(static_cast<int>(onnx::Type::kDouble));
    std::string& data = *tensor.mutable_raw_data();
    data.resize(size);
    stored.file->ReadAt(stored.offset, std::as_writable_bytes(std::span(data)));
    tensor.clear_data_location();
  }
  return model;
}

}  // namespace lionet
