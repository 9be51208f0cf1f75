// lionet generate
#include <cstdio>
#include <limits>
#include <memory>

#include "base/fail.h"
#include "cli/command.h"
#include "data/dataset.h"
#include "data/text.h"
#include "driver/console.h"
#include "driver/origin.h"
#include "driver/load_job.h"
#include "driver/plan.h"
#include "job/site.h"
#include "lionet/random.h"
#include "runtime/devices.h"
#include "train/text_model.h"

namespace lionet {
namespace {

struct Arguments {
  RunOptions run;
  std::string prompt;
  std::optional<int> length;
  std::optional<double> temperature;
  std::optional<int> seed;
};

struct Trained {
  JobState state;
  std::string vocabulary;
};

// As for a test: --checkpoint, else the workspace's newest, else `checkpoint_path`.
Trained Load(const Model& model, const RunOptions& run) {
  const Job& job = model.job();
  const auto& paths = job.proto().checkpoint_path();
  const std::optional<Saved> saved = FindCheckpoint(job, run);
  if (!saved && paths.empty()) {
    throw BadInput(
        "there are no weights to generate from: the workspace {} has no checkpoint; train the job, "
        "or give --checkpoint or --workspace",
        job.workspace().string());
  }
  Trained trained{saved ? RestoredState(model, *saved) : FreshState(model),
                  saved ? saved->Vocabulary() : OpenCheckpoint(job, *paths.rbegin()).Vocabulary()};
  // SINGA's checkpoints hold none.
  if (trained.vocabulary.empty()) trained.vocabulary = Vocabulary(job);
  return trained;
}

std::vector<int32_t> Encode(const std::string& prompt, const std::string& vocabulary) {
  if (prompt.empty()) throw BadInput("--prompt is empty; give it at least one character");
  std::vector<int32_t> indices;
  for (const char byte : prompt) {
    const size_t index = vocabulary.find(byte);
    if (index == std::string::npos) {
      throw BadInput("--prompt: {}, at position {}, is not in the model's vocabulary",
                     DescribeByte(byte), indices.size() + 1);
    }
    indices.push_back(static_cast<int32_t>(index));
  }
  return indices;
}

void Print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) < text.size() || std::fflush(stdout) != 0) {
    throw RunFailed("cannot write to standard output");
  }
}

void Generate(const Arguments& given) {
  const RunOptions& run = given.run;
  const Job job = LoadJob(run);
  const std::unique_ptr<Model> model = BuildTextModel(job);
  const auto [state, vocabulary] = Load(*model, run);
  const std::vector<int32_t> prompt = Encode(given.prompt, vocabulary);
  if (state.blocks.empty()) throw BadInput("{}: the net has no parameter", job.source().path);

  const DeviceChoice choice = ChooseDevice(ProcessDevice(job, run.device, true, 0));
  for (const std::string& reason : choice.passed_over) Say("Not using " + reason);
  // One row is too little work to share among threads.
  Device device(
      OpenDevice(choice.device, {ChoosePrecision(run), job.proto().deterministic(),
                                 run.threads.value_or(1), ReadSiteSettings().cache_folder}));
  TextModel text(*model, device, state.blocks.at(0)[0]);
  if (std::ssize(vocabulary) > text.index_limit()) {
    throw BadInput("the vocabulary has {} bytes, but the net has room for {}", vocabulary.size(),
                   text.index_limit());
  }

  std::vector<float> scores;
  for (const int32_t index : prompt) scores = text.Read(index);
  Print(given.prompt);
  const RandomStream random =
      RandomStream(given.seed ? *given.seed : job.proto().seed()).Fork("generate");
  for (int i = 0; i < given.length.value_or(500); ++i) {
    // Scores beyond the vocabulary stand for no byte.
    const int32_t index = SampleIndex(std::span(scores).first(vocabulary.size()),
                                      given.temperature.value_or(1), random.Uniform(i));
    Print({&vocabulary[index], 1});
    scores = text.Read(index);
  }
  Print("\n");
}

std::function<int()> Define(Options& options) {
  constexpr int kAny = std::numeric_limits<int>::max();
  const auto given = std::make_shared<Arguments>();
  RunOptions& run = given->run;
  options.RequiredText("JOB", run.job, "The job file that trained the model");
  options.RequiredText("--prompt", given->prompt, "The text to go on from");
  options.Integer("--length", given->length, 0, kAny, "Bytes to add (default: 500)");
  options.Number("--temperature", given->temperature, 0, 100,
                 "Below 1 (the default) is safer and above is wilder; 0 takes the likeliest byte");
  options.Integer("--seed", given->seed, 0, kAny, "For the draws (default: the job's)");
  options.Text("--checkpoint", run.checkpoint, "The weights (default: the workspace's newest)");
  options.Text("--workspace", run.workspace, "The folder that holds the checkpoints");
  options.Text("--device", run.device, "cpu, cuda[:N], opencl[:N] or auto");
  options.Text("--precision", run.precision, "fp32 (the default), or tf32 on CUDA");
  options.Integer("--threads", run.threads, 1, 1024, "CPU threads (default: 1)");
  options.Repeated("--set", run.set, "Job text to merge over the file, as in training");
  options.Repeated("--plugin", run.plugins, "A shared library of your own layers");
  return [given] {
    Generate(*given);
    return 0;
  };
}

const Registration<Command> kCommand({"generate"},
                                     {"Sample text from a character model",
                                      "lionet generate gru.conf --prompt ROMEO: --temperature 0.7",
                                      Define});

}  // namespace
}  // namespace lionet
