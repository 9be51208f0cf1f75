// What a report is about: a model, the run that trained it, and how it does on some data. The
// figures come from the very evaluation that `lionet test` runs.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "driver/load_job.h"
#include "driver/reports.h"
#include "report/curves.h"
#include "report/report.h"

namespace lionet::report {

// The run of a model.
struct Run {
  std::filesystem::path workspace;
  History history;
  std::optional<Saved> newest;  // Its latest checkpoint, without the tensors.
  bool is_going = false;        // As far as this host knows.
};

// The workspace that holds the model's checkpoint or, if there is none yet, the job's. Nothing for
// a checkpoint that lies elsewhere, as the job's workspace may hold another run.
std::optional<Run> FindRun(const LoadedJob& model);

// A model that has been evaluated.
struct Trial {
  enum class Data {
    kTest,
    kGiven,  // By --input.
    kValidation,
    kTraining,
    kSomeTraining,  // A random part of it.
  };

  LoadedJob model;  // Its test phase reads that data.
  Data data = Data::kTest;
  Evaluation evaluation{};  // Its samples are in the order of their records, each once.
  int64_t weights = 0;
  std::string devices{};
};

// On --input, or else on the first of the job's test, validation and training data.
Trial Evaluate(LoadedJob model, const ReportOptions& options);

struct Subject {
  JobProto job;                // As the checkpoint records it, or else as the file has it.
  std::optional<Saved> saved;  // Without its tensors.
  std::optional<Run> run;
  std::optional<Trial> trial{};
};

}  // namespace lionet::report
