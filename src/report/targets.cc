#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "report/chart.h"
#include "report/numbers.h"
#include "report/sections.h"

namespace lionet::report {
namespace {

using Mark = Series::Mark;
using Samples = std::vector<const SampleResult*>;

constexpr size_t kMostCharts = 6;
constexpr size_t kMostShown = 12;
constexpr size_t kMostListed = 256;  // More targets are an image's pixels, and no list helps.

Chart AgainstTrue(const Results& results, const Samples& samples, size_t target) {
  Series dots{"", "blue", Mark::kDots};
  double low = INFINITY;
  double high = -INFINITY;
  for (const SampleResult* sample : samples) {
    const Point& point = dots.points.emplace_back(sample->truths[target], sample->answers[target]);
    low = std::min({low, point.x, point.y});
    high = std::max({high, point.x, point.y});
  }
  return {
      NameOf(results, target),
      "true",
      "predicted",
      {std::move(dots), {"a perfect answer", "faint", Mark::kGuide, {{low, low}, {high, high}}}}};
}

// Shows a bias, or errors that grow with the answer, which the diagonal of AgainstTrue hides.
Chart Residuals(const Samples& samples) {
  Series dots{"", "blue", Mark::kDots};
  for (const SampleResult* sample : samples) {
    dots.points.push_back({sample->answers[0], sample->answers[0] - sample->truths[0]});
  }
  const auto [low, high] = std::ranges::minmax(dots.points, {}, &Point::x);
  return {"Errors",
          "predicted",
          "predicted − true",
          {std::move(dots), {"no error", "faint", Mark::kGuide, {{low.x, 0}, {high.x, 0}}}}};
}

// The next step's forecast, from one window to the next, in the series that has the most windows.
Chart ThroughTime(const Results& results, const Samples& all, const Records& records,
                  size_t target) {
  const auto key = [&](const SampleResult* sample) {
    return records.dataset().SplitKeyOf(sample->record);
  };
  std::map<uint64_t, Samples> by_series;
  for (const SampleResult* sample : all) by_series[key(sample).group].push_back(sample);
  const auto length = [](const auto& series) { return series.second.size(); };
  Samples samples = std::ranges::max_element(by_series, {}, length)->second;
  std::ranges::stable_sort(samples, {},
                           [&](const SampleResult* sample) { return key(sample).first; });
  constexpr size_t kMostWindows = 120;
  Series truths{"true", "blue", Mark::kPath};
  Series answers{"forecast", "orange", Mark::kPath};
  for (size_t i = samples.size() - std::min(samples.size(), kMostWindows); i < samples.size();
       ++i) {
    truths.points.push_back({i + 1.0, samples[i]->truths[target]});
    answers.points.push_back({i + 1.0, samples[i]->answers[target]});
  }
  return {NameOf(results, target) + " through time",
          by_series.size() > 1 ? fmt::format("window, in one of {} series", Count(by_series.size()))
                               : "window",
          "",
          {truths, answers},
          true};
}

// The error at each step of one column's horizon, beside that of the simplest forecast.
Chart ByHorizon(const Results& results, const Samples& samples, const Records& records,
                int column) {
  const int horizon = records.store().horizon();
  std::vector<double> squares(horizon);
  for (const SampleResult* sample : samples) {
    const double last = records.Past(sample->record, column).back();
    for (int step = 0; step < horizon; ++step) {
      squares[step] += std::pow(sample->truths[column * horizon + step] - last, 2);
    }
  }
  Series model{"the model", "orange"};
  Series repeated{"repeating the last value", "faint"};
  for (int step = 0; step < horizon; ++step) {
    model.points.push_back({step + 1.0, results.targets[column * horizon + step].rmse});
    repeated.points.push_back({step + 1.0, std::sqrt(squares[step] / samples.size())});
  }
  return {"RMSE of " + records.store().target_column(column),
          "steps ahead",
          "",
          {model, repeated},
          true};
}

std::vector<Chart> Charts(const Results& results, const Samples& samples, const Records* records) {
  std::vector<Chart> charts;
  if (records != nullptr && records->Forecasts(results)) {
    const StoreProto& store = records->store();
    for (int column = 0; column < store.target_column_size() && charts.size() < kMostCharts;
         ++column) {
      charts.push_back(ThroughTime(results, samples, *records, column * store.horizon()));
      charts.push_back(ByHorizon(results, samples, *records, column));
      charts.push_back(AgainstTrue(results, samples, column * store.horizon()));
    }
    return charts;
  }
  for (size_t target = 0; target < std::min(results.targets.size(), kMostCharts); ++target) {
    charts.push_back(AgainstTrue(results, samples, target));
  }
  if (results.targets.size() == 1) charts.push_back(Residuals(samples));
  return charts;
}

void AddTargetTable(Element parent, const Results& results) {
  const Element table = AddTable(parent, {{"Target", false}, {"RMSE"}, {"MAE"}, {"R²"}});
  for (size_t i = 0; i < results.targets.size(); ++i) {
    const Element row = table.Add("tr");
    row.Add("td", "name").Text(NameOf(results, i));
    for (const double figure :
         {results.targets[i].rmse, results.targets[i].mae, results.targets[i].r2}) {
      row.Add("td").Text(Number(figure));
    }
  }
}

}  // namespace

void AddTargets(Element parent, const Results& results, std::span<const SampleResult> samples,
                const std::string& suffix, const Records* records) {
  const size_t count = results.targets.size();
  Samples answered;
  for (const SampleResult& sample : samples) {
    if (count > 0 && sample.answers.size() == count) answered.push_back(&sample);
  }
  if (answered.empty() && (count < 2 || count > kMostListed)) return;
  const Element section =
      AddSection(parent, "targets", "Predicted against true" + suffix, "In the units of the data.");
  if (!answered.empty()) {
    const std::vector<Chart> charts = Charts(results, answered, records);
    const Element cards = section.Add("div", charts.size() == 2 ? "beside" : "cards");
    for (const Chart& chart : charts) AddChart(cards, chart);
  }
  if (count < 2) return;
  AddTargetTable(count <= kMostShown
                     ? section.Add("div", "stack")
                     : AddFolded(section, fmt::format("The figures of all {} targets", count)),
                 results);
}

}  // namespace lionet::report
