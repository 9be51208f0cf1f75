#include "formats/huggingface/text_settings.h"

#include <fstream>

#include "base/fail.h"
#include "formats/huggingface/settings.h"
#include "job/excerpt.h"
#include "store/file.h"
#include "store/model_folder.h"

namespace lionet::huggingface {
namespace {

namespace fs = std::filesystem;

Json ReadIfThere(const fs::path& file) {
  return IsThere(file) ? ReadJsonObject(file) : Json::object();
}

// The ids of the tokens that may be special, by their text.
std::map<std::string, int32_t> TokenIds(const fs::path& folder) {
  std::map<std::string, int32_t> ids;
  if (IsThere(folder / "tokenizer.json")) {
    const Settings tokenizer(folder / "tokenizer.json");
    for (const Json& token : tokenizer.Get("added_tokens")) {
      ids.emplace(token.at("content"), tokenizer.Count("id", token.at("id"), 0));
    }
  }
  std::error_code absent;
  std::ifstream pieces;
  if (fs::is_regular_file(folder / "vocab.txt", absent)) pieces.open(folder / "vocab.txt");
  int32_t id = 0;
  for (std::string line; std::getline(pieces, line); ++id) {
    ids.emplace(line.substr(0, line.find('\r')), id);
  }
  return ids;
}

struct Module {
  std::string kind;  // The last part of the name of its class.
  fs::path folder;
};

std::vector<Module> ReadModules(const fs::path& folder) {
  const fs::path file = folder / "modules.json";
  std::vector<Module> modules;
  if (std::error_code absent; !fs::is_regular_file(file, absent)) return modules;
  try {
    for (const Json& entry : Json::parse(std::ifstream(file))) {
      const std::string type = entry.at("type");
      const std::string path = entry.at("path");
      if (!type.starts_with("sentence_transformers.") || path.starts_with('.') ||
          path.find('/') != std::string::npos) {
        throw BadInput("{}: '{}' must be sentence-transformers' own, in a folder beside that file",
                       file.string(), Excerpt(type));
      }
      modules.push_back({type.substr(type.rfind('.') + 1), path.empty() ? folder : folder / path});
    }
  } catch (const Json::exception& error) {
    throw BadInput("{} is no list of modules: {}", file.string(), Excerpt(error.what(), 200));
  }
  return modules;
}

// Older files have a flag for each mode.
std::string PoolingMethod(Settings pooling) {
  Json modes = Json::array();
  for (const auto& [name, value] : pooling.json().items()) {
    if (name.starts_with("pooling_mode_") && pooling.Flag(name)) modes.push_back(name.substr(13));
  }
  pooling.SetDefaults({{"pooling_mode", modes.empty() ? Json("mean") : modes}});
  const Json mode = pooling.Get("pooling_mode");
  if (mode.is_array() && mode.size() == 1) pooling.Set("pooling_mode", mode[0]);
  constexpr const char* kMethods[] = {"MEAN", "MAX", "FIRST", "LAST"};
  return kMethods[pooling.Choice("pooling_mode", {"mean", "mean_tokens", "max", "max_tokens", "cls",
                                                  "cls_token", "lasttoken"}) /
                  2];
}

void AddDense(Settings dense, ModelConfig& model) {
  const std::vector<std::string> functions = {"torch.nn.modules.activation.Tanh",
                                              "torch.nn.modules.linear.Identity"};
  dense.SetDefaults({{"bias", true}, {"activation_function", functions[0]}});
  dense.CheckFixed(R"({"use_residual": [false], "module_input_name": ["sentence_embedding"],
                       "module_output_name": ["sentence_embedding", null]})");
  model.Let("dense_features", dense.Count("out_features"));
  model.Let("dense_bias", dense.Flag("bias"));
  model.Let("dense_tanh", dense.Choice("activation_function", functions) == 0);
}

}  // namespace

TokenizerSettings ReadTokenizerSettings(const fs::path& folder) try {
  Json settings = ReadIfThere(folder / "special_tokens_map.json");
  settings.update(ReadIfThere(folder / "tokenizer_config.json"));
  const std::map<std::string, int32_t> ids = TokenIds(folder);
  const auto find = [&](const char* name, std::vector<Json> tokens) -> std::optional<int32_t> {
    const Json given = settings.value(name, Json());
    if (!given.is_null()) tokens = {given.is_object() ? given.at("content") : given};
    for (const Json& token : tokens) {
      if (const auto found = ids.find(token); found != ids.end()) return found->second;
    }
    return std::nullopt;
  };
  TokenizerSettings tokenizer = {.is_there = IsThere(folder / "tokenizer.json") || !ids.empty() ||
                                             IsThere(folder / "merges.txt"),
                                 .padding = find("pad_token", {"[PAD]", "<pad>"}),
                                 .separator = find("sep_token", {"[SEP]", "</s>"})};
  // A tokenizer without a limit has a huge number.
  const Json sentence = ReadIfThere(folder / "sentence_bert_config.json");
  for (const Json& most :
       {settings.value("model_max_length", Json()), sentence.value("max_seq_length", Json())}) {
    if (most.is_number() && most >= 1 && most < 1e9) tokenizer.max_length = most.get<int64_t>();
  }
  return tokenizer;
} catch (const Json::exception& error) {
  throw BadInput("{}: the tokenizer's settings are malformed: {}", folder.string(),
                 Excerpt(error.what(), 200));
}

std::vector<fs::path> SentenceModuleFolders(const fs::path& folder) {
  std::vector<fs::path> folders;
  for (const Module& module : ReadModules(folder)) {
    if (module.folder != folder) folders.push_back(module.folder);
  }
  return folders;
}

std::vector<fs::path> AddSentenceModules(const fs::path& folder, ModelConfig& model) {
  const std::vector<Module> modules = ReadModules(folder);
  auto next = modules.begin();
  const auto take = [&](const char* kind) {
    return next != modules.end() && next->kind == kind ? &*next++ : nullptr;
  };
  take("Transformer");
  if (next == modules.end()) return {};
  const Module* const pooling = take("Pooling");
  const Module* const dense = take("Dense");
  const bool normalizes = take("Normalize") != nullptr;
  if (pooling == nullptr || next != modules.end()) {
    throw BadInput(
        "{}: Lionet can honour only the modules Transformer, Pooling, Dense and "
        "Normalize, in that order, of which the last two may be left out",
        (folder / "modules.json").string());
  }
  if (const fs::path file = folder / "config_sentence_transformers.json"; IsThere(file)) {
    Settings(file).CheckFixed(R"({"default_prompt_name": [null], "truncate_dim": [null]})");
  }
  model.encoder->head = "sentence_embedding";
  model.encoder->loss.clear();
  model.Let("pooling", PoolingMethod(Settings(pooling->folder / "config.json")));
  model.Let("normalize", normalizes);
  if (dense == nullptr) {
    model.Let("dense_features", 0);
    return {};
  }
  AddDense(Settings(dense->folder / "config.json"), model);
  return {dense->folder};
}

}  // namespace lionet::huggingface
