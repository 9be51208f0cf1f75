#include "store/model_folder.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "job/excerpt.h"
#include "job/limits.h"
#include "store/checkpoint.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr const char* kIndexFile = "model.safetensors.index.json";

// The parser needs no stack for a deep value, but copying or printing it does.
bool IsDeeperThan(const Json& value, int levels) {
  if (!value.is_structured()) return false;
  return levels == 0 || std::any_of(value.begin(), value.end(), [&](const Json& inner) {
           return IsDeeperThan(inner, levels - 1);
         });
}

TensorSource OpenShards(const fs::path& folder) {
  const std::string index = (folder / kIndexFile).string();
  const Json places = ReadJsonObject(index).value("weight_map", Json());
  if (!places.is_object()) throw BadInput("{} has no `weight_map`", index);
  std::map<std::string, FileTensors> shards;
  TensorSource source;
  for (const auto& [name, place] : places.items()) {
    const std::string file = place.is_string() ? place.get<std::string>() : "";
    if (!file.ends_with(".safetensors") || file.find('/') != std::string::npos) {
      throw BadInput("{}: '{}' must be in a .safetensors file of that very folder, not in {}",
                     index, Excerpt(name), Excerpt(place.dump()));
    }
    if (!shards.contains(file)) shards[file] = OpenTensors(folder / file).tensors;
    if (!shards[file].contains(name)) {
      throw BadInput("{}: '{}' is not in {}", index, Excerpt(name), Excerpt(file));
    }
    source.tensors[name] = shards[file].at(name);
  }
  return source;
}

}  // namespace

Json ReadJsonObject(const fs::path& path) {
  std::error_code absent;
  std::ifstream file;
  if (fs::is_regular_file(path, absent)) file.open(path, std::ios::binary);
  if (!file.is_open())
    throw BadInput("cannot read {}: there is no such file, or it is not readable", path.string());
  try {
    Json json = Json::parse(file);
    if (json.is_object() && !IsDeeperThan(json, kMaxNesting)) return json;
  } catch (const Json::exception& error) {
    throw BadInput("{} is not JSON: {}", path.string(), Excerpt(error.what(), 200));
  }
  throw BadInput("{} must be one JSON object, of at most {} levels", path.string(), kMaxNesting);
}

bool IsModelFolder(const fs::path& path) {
  return IsThere(path / kModelWeightsFile) || IsThere(path / kIndexFile) ||
         IsThere(path / kAdapterWeightsFile);
}

TensorSource OpenModelFolder(const fs::path& folder) {
  if (IsThere(folder / kModelWeightsFile)) return OpenTensors(folder / kModelWeightsFile);
  if (IsThere(folder / kIndexFile)) return OpenShards(folder);
  if (IsThere(folder / kAdapterWeightsFile)) return OpenTensors(folder / kAdapterWeightsFile);
  throw BadInput(
      "{} has no {} or {}. Download those or, if the model has only .bin files, load it with "
      "transformers and call save_pretrained",
      folder.string(), kModelWeightsFile, kIndexFile);
}

std::optional<std::string> PublishedName(std::string stored,
                                         const std::function<bool(const std::string&)>& is_known) {
  if (is_known(stored)) return stored;
  for (const std::string_view wrapper : {"base_model.model.", "language_model.", "base_layer."}) {
    if (const size_t at = stored.find(wrapper); at != std::string::npos) {
      stored.erase(at, wrapper.size());
    }
  }
  for (const auto& [old, name] :
       {std::pair{"LayerNorm.gamma", "LayerNorm.weight"}, {"LayerNorm.beta", "LayerNorm.bias"}}) {
    if (stored.ends_with(old)) stored.replace(stored.rfind(old), std::string::npos, name);
  }
  for (const char* body : {"", "model.", "transformer.", "bert.", "roberta.", "distilbert.", "vit.",
                           "dinov2.", "resnet."}) {
    if (is_known(body + stored)) return body + stored;
  }
  return std::nullopt;
}

FileTensor WithMoreRows(const FileTensor& matrix, int64_t rows) {
  const int64_t known = matrix.shape.at(0);
  const int64_t width = matrix.shape.at(1);
  const FileTensor grown{
      {rows, width}, "F32", std::make_shared<const File>(File::InMemory(matrix.file->path()))};
  std::vector<float> row(width);
  std::vector<double> sums(width);
  for (int64_t i = 0; i < known; ++i) {
    matrix.Read(i * width, row);
    grown.Write(i * width, row);
    for (int64_t j = 0; j < width; ++j) sums[j] += row[j];
  }
  for (int64_t j = 0; j < width; ++j) row[j] = static_cast<float>(sums[j] / known);
  for (int64_t i = known; i < rows; ++i) grown.Write(i * width, row);
  FileTensors scanned = {{"", grown}};
  Scan(scanned);
  return scanned.at("");
}

}  // namespace lionet
