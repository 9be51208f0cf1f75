// Text, or token ids, sampled from a trained language model.
#pragma once

#include <optional>
#include <string>

#include "lionet/run.h"

namespace lionet {

// Each member is the command-line option of the same name.
struct GenerateOptions {
  RunOptions run;
  std::optional<std::string> prompt;
  std::optional<std::string> chat;
  std::optional<std::string> system;
  std::optional<std::string> tokens;
  std::optional<int> length;
  std::optional<double> temperature;
  std::optional<int> top_k;
  std::optional<double> top_p;
  std::optional<int> seed;
};

// Prints the prompt, unless it is a chat, and then what follows it as it is drawn.
void Generate(GenerateOptions given);

}  // namespace lionet
