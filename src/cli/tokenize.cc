// lionet tokenize
#include <csignal>
#include <memory>

#include "base/fail.h"
#include "cli/command.h"
#include "data/text/data_files.h"
#include "data/text/documents.h"
#include "driver/load_job.h"
#include "driver/weights.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

struct Arguments {
  RunOptions run;
  std::vector<std::string> inputs;
  bool show = false;
};

// How the job's text input reads documents, preferring one that trains.
Corpus SettingsOf(const Job& job) {
  for (const Phase phase : {kTrain, kVal, kTest}) {
    for (const LayerProto* layer : job.Layers(phase)) {
      const StoreProto& store = layer->store_conf();
      if (!store.has_tokenizer_path()) continue;
      return {{}, TokenizerFolder(job, *layer), store.encoding(), store.train_on_prompts()};
    }
  }
  throw BadInput("{} has no kText with a `tokenizer_path`; give the model's folder instead",
                 job.source().path);
}

void Tokenize(const Arguments& given) {
  const fs::path model = given.run.job;
  std::error_code absent;
  if (!fs::exists(model, absent)) throw BadInput("there is no folder or job {}", model.string());
  const bool is_model = fs::is_directory(model, absent) &&
                        !fs::exists(model / "checkpoint", absent) && !IsCheckpointFolder(model);
  const bool is_job_file = !fs::is_directory(model, absent) && model.extension() != ".safetensors";
  Corpus corpus =
      is_model ? Corpus{{}, model}
               : SettingsOf(LoadToUse(given.run,
                                      is_job_file ? std::nullopt : std::optional(Pick::kNewest),
                                      Task::kGenerate)
                                .job);
  StoreProto store;
  store.set_tokenizer_path(corpus.tokenizer.string());
  store.set_path(given.inputs.front());
  store.mutable_more_path()->Assign(given.inputs.begin() + 1, given.inputs.end());
  corpus.files = DataFiles(store, "", "--input");
  Tokenizer(corpus.tokenizer).Describe(corpus, given.show, [](const std::string& line) {
    PrintResult(line + "\n");
  });
}

std::function<int()> Define(Options& options) {
  const auto given = std::make_shared<Arguments>();
  options.RequiredText("MODEL", given->run.job, "A model's folder, or a job that names one");
  options.Repeated("--input", given->inputs, "JSON Lines of texts, completions or chats",
                   /*required=*/true);
  options.Flag("--show", given->show, "Print the text, with the trained part in [[ ]]");
  options.Repeated("--set", given->run.set, "Job text to merge over the file, as in training");
  return [given] {
    // A closed pipe, as after `| head`, ends it in silence, even where the parent ignores that.
    std::signal(SIGPIPE, SIG_DFL);
    Tokenize(*given);
    return 0;
  };
}

const Registration<Command> kCommand({"tokenize"},
                                     {"Print the tokens that training would read, and which count",
                                      "lionet tokenize chat.conf --input chats.jsonl --show",
                                      Define});

}  // namespace
}  // namespace lionet
