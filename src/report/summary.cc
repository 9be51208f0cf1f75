#include <fmt/core.h>

#include <algorithm>

#include "driver/early_stopping.h"
#include "report/numbers.h"
#include "report/sections.h"

namespace lionet::report {
namespace {

// The last value that the run recorded at or before `step`.
std::optional<Point> Recorded(const History& history, const std::string& name,
                              const std::string& phase, int64_t step) {
  const auto figure = std::ranges::find(history.figures, name, &History::Figure::name);
  if (figure == history.figures.end() || !figure->by_phase.contains(phase)) return std::nullopt;
  const std::vector<Point>& points = figure->by_phase.at(phase);
  const auto after = std::ranges::upper_bound(points, static_cast<double>(step), {}, &Point::x);
  return after == points.begin() ? std::nullopt : std::optional(*std::prev(after));
}

std::optional<std::string> WhyStoppedEarly(const Run& run) {
  if (!run.newest || !run.newest->WrittenBy()->has_early_stopping()) return std::nullopt;
  const auto validation = run.history.last.find("val");
  if (validation == run.history.last.end()) return std::nullopt;
  if (validation->second.step != run.newest->step) return std::nullopt;
  EarlyStopping stopping(*run.newest->WrittenBy(), run.newest->checkpoint.metadata);
  return stopping.Ends(validation->second) ? std::optional(stopping.Reason()) : std::nullopt;
}

std::string HowFar(const Subject& subject) {
  if (!subject.run) {
    return "This checkpoint lies outside any workspace's folder of checkpoints, so it has no "
           "curves.";
  }
  const Run& run = *subject.run;
  if (!subject.saved && run.history.last.empty()) {
    return "The job has not trained. These are the weights that it starts from.";
  }
  const int64_t step = std::max({run.history.last_step(), run.newest ? run.newest->step : 0,
                                 subject.saved ? subject.saved->step : 0});
  // A job file's own steps may not be those of the command that trains it.
  const int64_t planned = run.newest ? run.newest->WrittenBy()->train_steps() : 0;
  const std::string place = Count(step) + (planned > step ? " of " + Count(planned) : "");
  if (run.is_going) return fmt::format("Still training, at step {}.", place);
  if (planned > 0 && run.newest->step >= planned && step == run.newest->step) {
    return fmt::format("Trained for {}.", Count(step, "step", "steps"));
  }
  if (const auto reason = WhyStoppedEarly(run)) {
    return fmt::format("Stopped early at step {}: {}.", place, *reason);
  }
  return fmt::format("The run has come to step {}.", place);
}

std::string WeightsPhrase(const Subject& subject) {
  if (!subject.saved) return "The starting weights";
  const bool is_best = !subject.saved->Text("keep_best").empty();
  const std::string step = Count(subject.saved->step);
  return is_best ? "The best weights, of step " + step + "," : "The weights of step " + step;
}

std::string DataPhrase(const Trial& trial) {
  const int64_t count = trial.evaluation.line.samples;
  const std::string samples = count == 1 ? "sample" : "samples";
  switch (trial.data) {
    case Trial::Data::kTest:
      return fmt::format("{} test {}", Count(count), samples);
    case Trial::Data::kGiven:
      return fmt::format("{} {} of the data that was given", Count(count), samples);
    case Trial::Data::kValidation:
      return fmt::format("{} validation {}", Count(count), samples);
    case Trial::Data::kTraining:
      return fmt::format("{} training {}", Count(count), samples);
    case Trial::Data::kSomeTraining:
      break;
  }
  return fmt::format("{} training {}, drawn at random", Count(count), samples);
}

// What the same figure would be without any model, where that is easily mistaken for skill.
std::optional<std::string> Baseline(const Trial& trial, const std::string& name) {
  if (name != "accuracy" || trial.evaluation.results.size() != 1) return std::nullopt;
  const Results& results = trial.evaluation.results[0];
  if (results.kind != Predicted::Kind::kClass) return std::nullopt;
  int64_t most = 0;
  int64_t all = 0;
  for (const ClassResult& result : results.classes) {
    most = std::max(most, result.support);
    all += result.support;
  }
  if (2 * most <= all) return std::nullopt;
  return "commonest class alone " + Number(static_cast<double>(most) / all);
}

Element AddTile(Element tiles, const std::string& name, double value) {
  const Element tile = tiles.Add("div", "card").Set("data-figure", name);
  tile.Add("dt").Text(FigureTitle(name));
  tile.Add("dd").Add("data").Set("value", fmt::format("{}", value)).Text(Number(value));
  return tile;
}

void AddMeasured(Element parent, const Subject& subject) {
  const Trial& trial = *subject.trial;
  const Element section =
      AddSection(parent, "figures", "Figures",
                 fmt::format("{} on {}.", WeightsPhrase(subject), DataPhrase(trial)));
  if (trial.data == Trial::Data::kTraining || trial.data == Trial::Data::kSomeTraining) {
    section.Add("p", "note")
        .Text(
            "The job holds no data out, so these figures are of samples that the model was trained "
            "on. "
            "New data may do far worse. Set hold_out to measure that.");
  } else if (trial.evaluation.is_validation) {
    section.Add("p", "note")
        .Text("These samples also chose the weights, so new data may do a little worse.");
  }
  const Element tiles = section.Add("dl", "tiles");
  for (const auto& [name, value] : trial.evaluation.line.values) {
    const Element tile = AddTile(tiles, name, value);
    if (const auto baseline = Baseline(trial, name)) tile.Add("dd").Text(*baseline);
    if (!subject.run || !subject.saved || trial.data == Trial::Data::kValidation) continue;
    const auto validation = Recorded(subject.run->history, name, "val", subject.saved->step);
    // Only where it is a result of its own, and not that of the same samples.
    if (validation && validation->x == subject.saved->step &&
        Number(validation->y) != Number(value)) {
      tile.Add("dd").Text("validation " + Number(validation->y));
    }
  }
}

// The latest evaluation, or else the latest report of training.
void AddRecorded(Element parent, const Subject& subject) {
  const MetricsLine* line = nullptr;
  const std::map<std::string, MetricsLine>& last = subject.run->history.last;
  for (const char* phase : {"train", "val", "test"}) {
    if (!last.contains(phase)) continue;
    const MetricsLine& next = last.at(phase);
    const bool is_of_these = subject.saved && next.step == subject.saved->step;
    if (line == nullptr || line->phase == "train" || next.step >= line->step || is_of_these)
      line = &next;
  }
  if (line == nullptr) return;
  const Element section =
      AddSection(parent, "figures", "Figures",
                 fmt::format("As the run recorded them at step {}, on {} {} samples.",
                             Count(line->step), Count(line->samples), PhaseTitle(line->phase)));
  if (!subject.saved) {
    section.Add("p", "note").Text("There is no checkpoint yet, and so no model to evaluate.");
  }
  const Element tiles = section.Add("dl", "tiles");
  for (const auto& [name, value] : line->values) {
    if (!IsOfTheRun(name)) AddTile(tiles, name, value);
  }
}

}  // namespace

void AddSummary(Element parent, const Subject& subject) {
  parent.Add("p", "quiet").Set("id", "progress").Text(HowFar(subject));
  if (subject.trial) {
    AddMeasured(parent, subject);
  } else if (subject.run) {
    AddRecorded(parent, subject);
  }
}

}  // namespace lionet::report
