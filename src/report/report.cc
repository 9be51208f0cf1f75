#include "report/report.h"

#include <utility>

#include "base/fail.h"
#include "base/logging.h"
#include "data/file_kind.h"
#include "data/text/data_files.h"
#include "job/phases.h"
#include "launch/console.h"
#include "predict/output_file.h"
#include "report/sections.h"
#include "store/file.h"

namespace lionet {
namespace report {
namespace {

namespace fs = std::filesystem;

constexpr int kDefaultWorst = 12;

// Of all that a job reads, only a text can have a name that ends in .html.
void CheckOutput(const ReportOptions& options, const Job& job) {
  const fs::path path = options.output;
  std::vector<std::string> read = {options.data.labels.value_or("")};
  for (const auto& input : options.data.inputs) read.push_back(input.second);
  const auto add_texts = [&](StoreProto store, const std::string& other_path) {
    if (!other_path.empty()) store.set_path(other_path);
    try {
      const Paths files = DataFiles(store, fs::path(job.source().path).parent_path(), "");
      read.insert(read.end(), files.begin(), files.end());
    } catch (const Error&) {
      return;  // Files that are not there cannot be overwritten.
    }
  };
  for (const LayerProto& layer : job.proto().neuralnet().layer()) {
    if (!IsTextInput(layer)) continue;
    add_texts(layer.store_conf(), "");
    for (const auto& input : options.data.inputs) add_texts(layer.store_conf(), input.second);
  }
  CheckOutputFile(path, job, options.run, read);
  std::error_code absent;
  for (const fs::path& name : {path, fs::weakly_canonical(path, absent)}) {
    if (Ending(name) == ".html" || Ending(name) == ".htm") continue;
    throw BadInput("--output: a report's name ends in .html, and {} {}", path.string(),
                   name == path ? "does not" : "leads to " + name.string());
  }
}

Subject FindSubject(const ReportOptions& options) {
  LoadedJob model = FindModel(options.run, Pick::kBest);
  CheckOutput(options, model.job);
  Subject subject{model.job.proto(), std::nullopt, FindRun(model)};
  if (model.saved) {
    subject.saved = Saved(model.saved->path, {{}, model.saved->checkpoint.metadata});
    subject.job = model.saved->WrittenBy().value_or(subject.job);
  }
  // Once a run has begun, the weights of `checkpoint_path` are no longer its model.
  const bool has_curves = subject.run && !subject.run->history.last.empty();
  const bool has_weights = model.saved || (!has_curves && subject.job.checkpoint_path_size() > 0);
  if (!has_weights && !has_curves) {
    throw BadInput(
        "there is no run to report on: the workspace {} has no checkpoint and no metrics. Train "
        "the "
        "job first, or give its --workspace",
        model.job.workspace().string());
  }
  if (!has_weights && !options.data.inputs.empty()) {
    throw BadInput("--input: the workspace {} has no checkpoint yet",
                   model.job.workspace().string());
  }
  if (!has_weights || options.curves_only) return subject;
  try {
    subject.trial.emplace(Evaluate(std::move(model), options));
  } catch (const Interrupted&) {
    throw;
  } catch (const Error& error) {
    if (!has_curves || !options.data.inputs.empty()) throw;
    std::string_view cause = error.what();
    if (cause.ends_with('.')) cause.remove_suffix(1);
    throw Error(error.kind(),
                fmt::format("{}. With --curves-only, a report needs no data or device", cause));
  }
  return subject;
}

void AddResults(Element parent, const Evaluation& evaluation, const Records* records) {
  for (const Results& results : evaluation.results) {
    const bool is_main = &results == evaluation.results.data();
    const auto samples =
        std::span(evaluation.samples).first(is_main ? evaluation.samples.size() : 0);
    const std::string suffix = evaluation.results.size() > 1 ? ": " + results.layer : "";
    if (results.kind == Predicted::Kind::kNumbers) {
      AddTargets(parent, results, samples, suffix, records);
    } else {
      AddClasses(parent, results, samples, suffix);
    }
  }
}

std::string Html(const Subject& subject, const ReportOptions& options) {
  const std::string name =
      subject.job.name().empty() ? fs::path(options.run.job).stem().string() : subject.job.name();
  const Page page(name + " · Lionet");
  const Element main = page.body().Add("main");
  main.Add("p", "brand").Text("Lionet report");
  main.Add("h1").Text(name);
  AddSummary(main, subject);
  if (subject.run) {
    AddCurves(main, subject.run->history,
              subject.saved ? std::optional(subject.saved->step) : std::nullopt);
  }
  const std::unique_ptr<Records> records =
      subject.trial ? Records::Open(subject.trial->model.job) : nullptr;
  if (subject.trial) AddResults(main, subject.trial->evaluation, records.get());
  if (records) {
    AddWorst(main, *subject.trial, *records, options.worst.value_or(kDefaultWorst), options.run);
  }
  AddProvenance(main, subject, records.get());
  return page.Html();
}

}  // namespace
}  // namespace report

void WriteReport(const ReportOptions& options) {
  InitLogging();
  if (options.data.labels && options.data.inputs.empty())
    throw BadInput("--labels goes with --input");
  if (options.curves_only && !options.data.inputs.empty()) {
    throw BadInput("--curves-only reads no data; drop it, or --input");
  }
  const report::Subject subject = report::FindSubject(options);
  ReplaceFile(options.output, {report::Html(subject, options)});
  PrintLine(fmt::format("Wrote {}", options.output));
}

}  // namespace lionet
