// lionet generate
#include "predict/generate.h"

#include <csignal>
#include <limits>
#include <memory>

#include "cli/command.h"
#include "cli/job_options.h"

namespace lionet {
namespace {

std::function<int()> Define(Options& options) {
  constexpr int kAny = std::numeric_limits<int>::max();
  const auto given = std::make_shared<GenerateOptions>();
  options.Text("--prompt", given->prompt, "The text to go on from");
  options.Text("--chat", given->chat, "In place of that: a message for a chat model to answer");
  options.Text("--system", given->system, "With --chat: the system's message before it");
  options.Text("--tokens", given->tokens, "In place of a text: token ids, as '464 3290'");
  options.Integer("--length", given->length, 0, kAny,
                  "The most bytes or tokens to add (default: 500)");
  options.Number("--temperature", given->temperature, 0, 100,
                 "Below 1 is safer, and 0 takes the likeliest (default: 1; 0 for a plain --chat)");
  options.Integer("--top-k", given->top_k, 1, kAny, "Draw only among this many likeliest");
  options.Number("--top-p", given->top_p, 0, 1,
                 "Draw only among the likeliest that have this probability together");
  options.Integer("--seed", given->seed, 0, kAny, "For the draws (default: the job's)");
  AddModelOptions(options, given->run);
  AddDeviceOptions(options, given->run);
  return [given] {
    // A closed pipe, as after `| head`, ends it in silence, even where the parent ignores that.
    std::signal(SIGPIPE, SIG_DFL);
    Generate(*given);
    return 0;
  };
}

const Registration<Command> kCommand({"generate"},
                                     {"Sample text from a language model",
                                      "lionet generate gru.conf --prompt ROMEO: --temperature 0.7",
                                      Define});

}  // namespace
}  // namespace lionet
