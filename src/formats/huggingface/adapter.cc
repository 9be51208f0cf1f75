#include "formats/huggingface/adapter.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "job/excerpt.h"
#include "job/lora.h"
#include "store/model_folder.h"

namespace lionet::huggingface {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

// PEFT gains variants with each release, so all that is switched on and not listed here is refused.
const std::set<std::string> kUnderstood = {"auto_mapping",
                                           "base_model_name_or_path",
                                           "eva_config",
                                           "exclude_modules",
                                           "fan_in_fan_out",
                                           "inference_mode",
                                           "layers_pattern",
                                           "layers_to_transform",
                                           "lora_alpha",
                                           "lora_dropout",
                                           "megatron_core",
                                           "peft_version",
                                           "r",
                                           "qalora_group_size",
                                           "revision",
                                           "runtime_config",
                                           "target_modules",
                                           "ensure_weight_tying",
                                           "task_type",
                                           "use_rslora"};

bool IsPlainLora(const std::string& name, const Json& value) {
  if (name == "peft_type") return value == "LORA";
  if (name == "bias") return value == "none";
  // The other ways of starting change the base as well.
  if (name == "init_lora_weights") {
    return value.is_boolean() || value == "gaussian" || value == "eva" || value == "orthogonal";
  }
  return kUnderstood.contains(name) || value.empty() || value == false;
}

}  // namespace

LoraProto ReadAdapterConfig(const fs::path& folder) {
  const std::string file = (folder / kAdapterConfigFile).string();
  const Json config = ReadJsonObject(file);
  for (const auto& [name, value] : config.items()) {
    if (IsPlainLora(name, value)) continue;
    throw BadInput(
        "{}: `{}` is {}, and Lionet loads only plain LoRA. Merge the adapter with PEFT's "
        "merge_and_unload, and import that model",
        file, Excerpt(name), Excerpt(value.dump()));
  }
  const auto number = [&](const char* name, double otherwise) {
    const Json value = config.value(name, Json(otherwise));
    if (value.is_number() && value >= 0 && value <= 1e9) return value.get<double>();
    throw BadInput("{}: `{}` is {}, but must be a number from 0 to 1e9", file, name,
                   Excerpt(value.dump()));
  };
  LoraProto lora;
  lora.set_rank(static_cast<int>(number("r", 8)));
  // Rank-stabilised LoRA divides by the rank's root, in place of the rank.
  const double factor = config.value("use_rslora", Json()) == true ? std::sqrt(lora.rank()) : 1;
  lora.set_alpha(static_cast<float>(number("lora_alpha", 8) * factor));
  lora.set_dropout_ratio(static_cast<float>(number("lora_dropout", 0)));
  return lora;
}

fs::path BaseOfAdapter(const fs::path& folder) {
  const Json base =
      ReadJsonObject(folder / kAdapterConfigFile).value("base_model_name_or_path", Json());
  if (base.is_string() && IsThere(fs::path(base.get<std::string>()) / "config.json")) {
    return base.get<std::string>();
  }
  throw BadInput(
      "{} is an adapter for the model {}, which is no folder here. Download that, and run: lionet "
      "import MODEL --adapter {}",
      folder.string(), Excerpt(base.dump()), ShellWord(folder));
}

std::string AdapterConfigText(const LoraProto& lora, const std::vector<std::string>& layers,
                              bool inputs_first, const fs::path& base,
                              const std::optional<std::set<std::string>>& saved_modules) {
  const double alpha = lora.has_alpha() ? lora.alpha() : LoraScale(lora) * lora.rank();
  const Json config = {
      {"peft_type", "LORA"},
      {"task_type", saved_modules ? Json() : Json("CAUSAL_LM")},
      {"modules_to_save", saved_modules && !saved_modules->empty() ? Json(*saved_modules) : Json()},
      {"base_model_name_or_path", base.string()},
      {"r", lora.rank()},
      {"lora_alpha", alpha == std::floor(alpha) ? Json(std::llround(alpha)) : Json(alpha)},
      {"lora_dropout", lora.dropout_ratio()},
      {"target_modules", layers},
      {"fan_in_fan_out", inputs_first},
      {"bias", "none"},
      {"inference_mode", true}};
  return config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

RangeReader Merged(const ParameterSpec& matrix, RangeReader base, const std::vector<float>& a,
                   const std::vector<float>& b, const LoraProto& lora) {
  // A stored row of W gains left[row] times `right`, which is [rank, columns].
  const bool transposed = matrix.inputs_first;
  const int64_t rows = matrix.shape[0];
  const int64_t columns = matrix.shape[1];
  const int64_t rank = lora.rank();
  const auto transpose = [](const std::vector<float>& x, int64_t height, int64_t width) {
    std::vector<float> y(x.size());
    for (int64_t i = 0; i < height * width; ++i) y[i % width * height + i / width] = x[i];
    return y;
  };
  std::vector<float> left = transposed ? transpose(a, rank, rows) : b;
  std::vector<float> right = transposed ? transpose(b, columns, rank) : a;
  for (float& number : left) number *= LoraScale(lora);
  return [=, base = std::move(base), left = std::move(left), right = std::move(right)](
             int64_t first, std::span<float> values) {
    base(first, values);
    for (int64_t done = 0; done < std::ssize(values);) {
      const int64_t row = (first + done) / columns;
      const int64_t column = (first + done) % columns;
      const int64_t count = std::min(columns - column, std::ssize(values) - done);
      float* const sums = &values[done];
      for (int64_t k = 0; k < rank; ++k) {
        const float factor = left[row * rank + k];
        const float* const added = &right[k * columns + column];
#pragma omp simd
        for (int64_t i = 0; i < count; ++i) sums[i] += factor * added[i];
      }
      done += count;
    }
  };
}

}  // namespace lionet::huggingface
