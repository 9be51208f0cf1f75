#include "driver/reports.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/fail.h"
#include "base/logging.h"
#include "base/text.h"
#include "job/phases.h"
#include "metrics/tally.h"
#include "rules/units.h"

namespace lionet {
namespace {

// Where the units are lost, only the figures that have none are defined.
std::vector<std::pair<double, double>> UnitPairs(const Job& job, Phase phase,
                                                 const Predicted& predicted) try {
  std::vector<std::pair<double, double>> pairs;
  for (const Unit& unit : TargetUnits(job, phase, *predicted.answers, predicted.size)) {
    pairs.emplace_back(unit.scale, unit.offset);
  }
  return pairs;
} catch (const Error& error) {
  Log(fmt::format("no rmse or mae: {}", error.what()));
  return {static_cast<size_t>(predicted.size), {std::numeric_limits<double>::quiet_NaN(), 0}};
}

// Errors are in the file's units, which may be of any size.
std::string Rounded(const std::string& name, double value) {
  if (name == "loss_scale") return fmt::format("{:.0f}", value);
  const bool has_units = name.starts_with("rmse") || name.starts_with("mae");
  return has_units && value < 0.01 ? fmt::format("{:.3g}", value) : fmt::format("{:.4f}", value);
}

}  // namespace

int64_t TrainableCount(const ParameterTable& table) {
  int64_t count = 0;
  for (const Parameter& parameter : table.parameters()) {
    if (parameter.rule == Parameter::Rule::kUpdater) count += ElementCount(parameter.spec.shape);
  }
  return count;
}

int64_t TokensPerSample(const TrainingPlan& plan) {
  for (const NetInput& input : plan.AnyNet(kTrain).inputs) {
    // Without `has_label`, a window's last token is only a label.
    if (IsTextInput(*input.layer))
      return input.record_size - (input.layer->store_conf().has_label() ? 0 : 1);
  }
  return 0;
}

std::vector<Figure> TrafficFigures(const TrainingPlan& plan,
                                   const std::vector<wire::Traffic>& workers, int64_t steps) {
  if (plan.topology().processes() == 1) return {};
  double bytes = 0;
  double waiting = 0;
  double updates = 0;
  double staleness = 0;
  int64_t max_staleness = 0;
  for (const wire::Traffic& worker : workers) {
    bytes += worker.bytes();
    waiting += worker.waiting_seconds() / workers.size();
    updates += worker.updates();
    staleness += worker.staleness_sum();
    max_staleness = std::max(max_staleness, worker.max_staleness());
  }
  std::vector<Figure> figures = {{"bytes_per_step", bytes / steps},
                                 {"wait_ms_per_step", waiting * 1e3 / steps}};
  if (plan.topology().worker_groups > 1) {
    figures.emplace_back("staleness", staleness / std::max(1.0, updates));
    figures.emplace_back("max_staleness", max_staleness);
  }
  return figures;
}

std::optional<Evaluation> Reports::Add(const Message& message) {
  const int sender = message.header.sender();
  if (message.header.has_tally()) tallies_[sender] += message.header.tally();
  if (!message.header.has_report()) return std::nullopt;
  const wire::Report& report = message.header.report();
  const auto phase = static_cast<Phase>(report.phase());
  const std::pair key(report.phase(), report.step());
  waiting_[key][sender] = {report, std::exchange(tallies_[sender], {})};
  if (phase == kTrain && sender == 0) last_progress_.Clear();
  const int groups = phase == kTrain ? plan_.topology().worker_groups : 1;
  if (std::ssize(waiting_[key]) < groups * plan_.active_per_group()) return std::nullopt;

  Parts parts = std::move(waiting_.extract(key).mapped());
  int64_t samples = 0;
  for (const auto& part : parts) samples += part.second.report.samples();
  if (phase == kTrain) {
    return Evaluation{{"train", report.step(), samples, TrainingFigures(parts, samples)}};
  }
  Scorecard card = ScoreTallies(phase, std::move(parts));
  return Evaluation{{phase == kVal ? "val" : "test", report.step(), samples, card.figures},
                    std::move(card.results),
                    std::move(card.samples)};
}

Scorecard Reports::ScoreTallies(Phase phase, Parts parts) const {
  std::vector<tally::Tally> tallies;
  for (auto& [process, part] : parts) {
    if (!tallies.emplace_back().ParseFromString(std::exchange(part.tally, {}))) {
      throw RunFailed("process {} sent a tally that cannot be read", process);
    }
  }
  const Net& net = plan_.AnyNet(phase);
  return Score(plan_.job(), phase, net, Merge(net, std::move(tallies)),
               std::bind_front(UnitPairs, std::cref(plan_.job()), phase));
}

std::vector<Figure> Reports::TrainingFigures(const Parts& parts, int64_t samples) const {
  const Net& net = plan_.AnyNet(kTrain);
  std::vector<double> sums(2 * net.metric_terms.size());
  double seconds = 0;
  std::vector<wire::Traffic> traffic;
  for (const auto& [process, part] : parts) {
    if (part.report.sums_size() != std::ssize(sums)) {
      throw RunFailed("process {} reported {} sums of metrics", process, part.report.sums_size());
    }
    std::ranges::transform(sums, part.report.sums(), sums.begin(), std::plus());
    seconds = std::max(seconds, part.report.seconds());
    traffic.push_back(part.report.traffic());
  }
  std::vector<Figure> figures = MeanFigures(net, sums);
  const wire::Report& first = parts.begin()->second.report;
  if (first.has_gradient_norm()) figures.emplace_back("gradient_norm", first.gradient_norm());
  if (first.has_loss_scale()) figures.emplace_back("loss_scale", first.loss_scale());
  figures.emplace_back("samples_per_s", samples / seconds);
  if (const int64_t tokens = TokensPerSample(plan_); tokens > 0)
    figures.emplace_back("tokens_per_s", samples * tokens / seconds);
  std::ranges::copy(TrafficFigures(plan_, traffic, first.steps()), std::back_inserter(figures));
  return figures;
}

// A report's figures cover the time since the last whole report, so the news is in the difference.
Progress Reports::AddProgress(const wire::Report& report) {
  const Net& net = plan_.AnyNet(kTrain);
  std::vector<double> news(report.sums().begin(), report.sums().end());
  std::ranges::transform(news, last_progress_.sums(), news.begin(), std::minus());
  if (news.size() == 2 * net.metric_terms.size() && report.samples() > last_progress_.samples()) {
    for (const auto& [name, value] : MeanFigures(net, news)) {
      if (name == "loss") progress_.loss = value;
    }
  }
  last_progress_ = report;

  const double steps_per_second = report.steps() / report.seconds();
  progress_.step = report.step() + 1;
  progress_.total_steps = plan_.job().proto().train_steps();
  progress_.samples_per_second =
      steps_per_second * plan_.BatchSize(kTrain) * plan_.topology().worker_groups;
  progress_.seconds_left = (progress_.total_steps - progress_.step) / steps_per_second;
  return progress_;
}

std::string Describe(const MetricsLine& line) {
  std::string text = fmt::format("{:<5}  step {}", line.phase, line.step);
  for (const auto& [name, value] : line.values) {
    text += name == "samples_per_s"  ? fmt::format("  {:.0f} samples/s", value)
            : name == "tokens_per_s" ? fmt::format("  {:.0f} tokens/s", value)
            : name == "bytes_per_step"
                ? fmt::format("  {} a step", FormatBytes(std::llround(value)))
            : name == "wait_ms_per_step" ? fmt::format(", {:.1f} ms waiting", value)
            : name == "staleness"        ? fmt::format("  staleness {:.1f}", value)
            : name == "max_staleness"    ? fmt::format(", at most {:.0f}", value)
                                         : fmt::format("  {} {}", name, Rounded(name, value));
  }
  return line.phase == "train" ? text : fmt::format("{}  ({} samples)", text, line.samples);
}

}  // namespace lionet
