#include "driver/reports.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/text.h"
#include "data/text/next_token.h"
#include "job/phases.h"

namespace lionet {
namespace {

// Whether the phase's "loss" is the cross-entropy of the next token, and nothing else.
bool HasPerplexity(const Job& job, Phase phase) {
  const auto is_loss = [](const LayerProto* layer) { return TraitsOf(*layer).role == Role::kLoss; };
  return NextTokenLoss(job, phase) != nullptr &&
         std::ranges::count_if(job.Layers(phase), is_loss) == 1;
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

std::optional<MetricsLine> Reports::Add(const Message& message) {
  const wire::Report& report = message.header.report();
  const auto phase = static_cast<Phase>(report.phase());
  const std::pair key(report.phase(), report.step());
  waiting_[key][message.header.sender()] = report;
  if (phase == kTrain && message.header.sender() == 0) last_progress_.Clear();
  const int groups = phase == kTrain ? plan_.topology().worker_groups : 1;
  if (std::ssize(waiting_[key]) < groups * plan_.active_per_group()) return std::nullopt;

  const std::map<int, wire::Report> parts = std::move(waiting_.extract(key).mapped());
  MetricsLine line{phase == kTrain ? "train"
                   : phase == kVal ? "val"
                                   : "test",
                   report.step(),
                   0,
                   {}};
  for (const auto& part : parts) line.samples += part.second.samples();
  const std::vector<std::string>& names = plan_.AnyNet(phase).metric_names;
  for (int metric = 0; metric < std::ssize(names); ++metric) {
    double sum = 0;
    for (const auto& [process, part] : parts) {
      if (part.sums_size() != std::ssize(names)) {
        throw RunFailed("process {} reported {} metrics", process, part.sums_size());
      }
      sum += part.sums(metric);
    }
    line.values.emplace_back(names[metric], sum / line.samples);
  }
  if (phase != kTrain) {
    const auto loss = std::ranges::find(line.values, "loss", &Figure::first);
    if (loss != line.values.end() && HasPerplexity(plan_.job(), phase))
      line.values.emplace_back("perplexity", std::exp(loss->second));
    return line;
  }
  double seconds = 0;
  std::vector<wire::Traffic> traffic;
  for (const auto& part : parts) {
    seconds = std::max(seconds, part.second.seconds());
    traffic.push_back(part.second.traffic());
  }
  if (const wire::Report& first = parts.begin()->second; first.has_gradient_norm())
    line.values.emplace_back("gradient_norm", first.gradient_norm());
  line.values.emplace_back("samples_per_s", line.samples / seconds);
  if (const int64_t tokens = TokensPerSample(plan_); tokens > 0)
    line.values.emplace_back("tokens_per_s", line.samples * tokens / seconds);
  for (const Figure& figure : TrafficFigures(plan_, traffic, report.steps())) {
    line.values.push_back(figure);
  }
  return line;
}

// A report's figures cover the time since the last whole report, so the news is in the difference.
Progress Reports::AddProgress(const wire::Report& report) {
  const std::vector<std::string>& names = plan_.AnyNet(kTrain).metric_names;
  const auto loss = static_cast<int>(std::ranges::find(names, "loss") - names.begin());
  const int64_t samples = report.samples() - last_progress_.samples();
  if (loss < report.sums_size() && samples > 0) {
    const double before = loss < last_progress_.sums_size() ? last_progress_.sums(loss) : 0;
    progress_.loss = (report.sums(loss) - before) / samples;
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
                                         : fmt::format("  {} {:.4f}", name, value);
  }
  return line.phase == "train" ? text : fmt::format("{}  ({} samples)", text, line.samples);
}

}  // namespace lionet
