#include "store/foreign_weights.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "base/text.h"
#include "data/file_kind.h"
#include "job/excerpt.h"
#include "store/safetensors.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

// Enough for the first names in an archive, and for the whole of an index of shards.
constexpr size_t kStartBytes = 16 << 20;

// Python that puts the tensors of the file `f` in the dictionary `w`.
struct Converter {
  const char* packages;
  const char* framework;  // The module of safetensors that takes such tensors.
  const char* code;
};

constexpr Converter kFromTorch = {
    "torch numpy", "torch",
    "import torch; w = torch.load(f, 'cpu', weights_only=True); "
    "w = w.get('state_dict', w.get('model_state_dict', w.get('model', w))); "
    "w = {k: v.contiguous().clone() for k, v in w.items()}"};
constexpr Converter kFromTorchScript = {"torch numpy", "torch",
                                        "import torch; w = torch.jit.load(f, 'cpu').state_dict(); "
                                        "w = {k: v.contiguous().clone() for k, v in w.items()}"};
constexpr Converter kFromNpz = {
    "numpy", "numpy", "import numpy; w = {k: v.copy() for k, v in numpy.load(f).items()}"};
constexpr Converter kFromGguf = {"gguf", "numpy",
                                 "import gguf; w = {t.name: gguf.dequantize(t.data, t.tensor_type) "
                                 "for t in gguf.GGUFReader(f).tensors}"};
constexpr Converter kFromHdf5 = {
    "h5py", "numpy",
    "import h5py; w = {}; h5py.File(f).visititems(lambda k, v: w.update({k: v[...]} "
    "if isinstance(v, h5py.Dataset) else {}))"};

// The command comes last, so that it can be copied.
std::string Convertible(std::string_view what, const Converter& converter, const fs::path& path) {
  return fmt::format(
      "is {0}, and Lionet reads safetensors. After `pip install safetensors {1}`, this writes "
      "{2}.safetensors: python3 -c \"import sys, safetensors.{3} as s; f = sys.argv[1]; {4}; "
      "s.save_file(w, f + '.safetensors')\" {5}",
      what, converter.packages, path.string(), converter.framework, converter.code,
      ShellWord(path));
}

std::string DescribeFolder(const fs::path& folder) {
  const std::set<std::string> endings = {".bin", ".caffemodel", ".ckpt", ".gguf", ".h5",
                                         ".npz", ".onnx",       ".pt",   ".pth"};
  std::set<std::string> readable;
  std::set<std::string> foreign;
  std::error_code unreadable;
  for (const auto& entry : fs::directory_iterator(folder, unreadable)) {
    const std::string ending = Ending(entry.path());
    if (ending == ".safetensors") readable.insert(entry.path().string());
    if (endings.contains(ending)) foreign.insert(entry.path().string());
  }
  const std::set<std::string>& files = readable.empty() ? foreign : readable;
  if (files.empty()) return "is a folder, with no weights right in it. Name a .safetensors file.";
  return "is a folder. Name the file of weights in it, or each shard as a `checkpoint_path`: " +
         Excerpt(Join({files.begin(), files.end()}), 1000);
}

// Hugging Face's *.index.json, whose "weight_map" gives each tensor's file.
std::optional<std::string> DescribeIndex(std::string_view text, const fs::path& path) {
  const auto json = nlohmann::json::parse(text, nullptr, false);
  const auto map = json.find("weight_map");
  if (map == json.end()) return std::nullopt;
  std::set<std::string> shards;
  bool readable = true;
  for (const auto& name : *map) {
    if (!name.is_string()) return std::nullopt;
    const fs::path shard = path.parent_path() / name.get<std::string>();
    readable &= shard.extension() == ".safetensors";
    shards.insert('"' + Excerpt(shard.string(), 1000) + '"');
  }
  return fmt::format(
      "is an index of shards, and holds no weights itself. {}: checkpoint_path: [{}]",
      readable ? "Name its folder in the job, or else the shards"
               : "The shards are PyTorch's; name each to be told how to convert it to safetensors",
      Join({shards.begin(), shards.end()}));
}

// A NetParameter may open with its name, field 1. Its layers are field 100, or in old files 2.
bool StartsAsCaffeModel(std::string_view start) {
  if (start.size() > 1 && start[0] == '\x0A') {
    start.remove_prefix(std::min<size_t>(start.size(), 2 + static_cast<uint8_t>(start[1])));
    if (start.starts_with('\x12')) return true;
  }
  return start.starts_with("\xA2\x06");
}

}  // namespace

// A ModelProto opens with its version, field 1, and goes on with a text or the graph, 2 to 7.
bool StartsAsOnnx(std::string_view start) {
  return start.size() > 2 && start[0] == '\x08' && start[1] > 0 && start[1] < ' ' &&
         std::string_view("\x12\x1A\x22\x28\x32\x3A").find(start[2]) != std::string_view::npos;
}

std::optional<std::string> DescribeForeignWeights(const fs::path& path) {
  std::error_code absent;
  if (fs::is_directory(path, absent)) return DescribeFolder(path);
  const uintmax_t size = fs::file_size(path, absent);
  if (absent || IsSafetensors(path)) return std::nullopt;
  std::string start(std::min<uintmax_t>(size, kStartBytes), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  const auto has = [&](const char* text) { return start.find(text) != std::string::npos; };

  if (start.starts_with("PK\3\4")) {
    // TorchScript writes its tensors first, and so its code may lie beyond the start.
    if (has("/code/__torch__") || (has("/data/0") && !has("/data.pkl"))) {
      return Convertible("a PyTorch file of TorchScript", kFromTorchScript, path);
    }
    if (has("/data.pkl")) return Convertible("a PyTorch file", kFromTorch, path);
    if (has(".npy")) return Convertible("NumPy's .npz", kFromNpz, path);
    return "is a zip archive. Unpack it, and name the file of weights in it.";
  }
  if (start.size() > 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5 && start[2] != 0) {
    return Convertible("a pickle, as PyTorch's older files are", kFromTorch, path);
  }
  if (start.starts_with("GGUF")) return Convertible("a GGUF file", kFromGguf, path);
  if (start.starts_with("\x89HDF")) return Convertible("an HDF5 file", kFromHdf5, path);
  if (StartsAsOnnx(start)) {
    return "is an ONNX model. Name it as a `checkpoint_path`, or write a job for it: lionet import "
           "--output net.conf " +
           ShellWord(path);
  }
  if (StartsAsCaffeModel(start)) {
    return "is Caffe's .caffemodel. Convert it with its net: lionet import deploy.prototxt "
           "--output net.conf --weights " +
           ShellWord(path);
  }
  if (start.starts_with("\x1F\x8B\x08")) return "is packed by gzip. Unpack it with gunzip.";
  if (start.starts_with("version https://git-lfs")) {
    return "is a Git LFS pointer, which stands for the weights. Fetch them with `git lfs pull` in "
           "its repository.";
  }
  const std::string text = Lowered(start.substr(0, 1000));
  if (text.find("<!doctype html") != std::string::npos || text.find("<html") != std::string::npos ||
      text.starts_with("<?xml")) {
    return "is a web page (HTML or XML), so its download has failed. Fetch it again from the "
           "address of the file itself, with a login if it needs one.";
  }
  return has("\"weight_map\"") ? DescribeIndex(start, path) : std::nullopt;
}

}  // namespace lionet
