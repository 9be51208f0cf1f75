#include "metrics/scorecard.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "data/text/next_token.h"
#include "metrics/tally.h"

namespace lionet {
namespace {

using Kind = Predicted::Kind;
using Units = std::vector<std::pair<double, double>>;

constexpr double kUndefined = std::numeric_limits<double>::quiet_NaN();

std::vector<std::string> MetricsOf(const Predicted& predicted, const Net& net) {
  if (predicted.kind == Kind::kNumbers) return {"rmse", "mae", "r2"};
  const bool is_class = predicted.kind == Kind::kClass;
  std::vector<std::string> names;
  if (is_class && std::ranges::count(net.metric_names, "accuracy") == 0) {
    names.emplace_back("accuracy");
  }
  if (!predicted.of_pixels &&
      (is_class ? predicted.size == 2 : predicted.size <= kMostListedColumns)) {
    names.emplace_back("auc");
  }
  names.emplace_back("f1");
  if (predicted.of_pixels) names.emplace_back("iou");
  return names;
}

// The last prediction that has a metric gives it the bare name, unless a layer has taken that.
std::string FigureName(const Net& net, const Predicted& predicted, const std::string& metric) {
  const auto has_it = [&](const Predicted& other) {
    return std::ranges::count(MetricsOf(other, net), metric) > 0;
  };
  const bool is_bare =
      &*std::find_if(net.predicted.rbegin(), net.predicted.rend(), has_it) == &predicted &&
      std::ranges::count(net.metric_names, metric) == 0;
  return is_bare ? metric : metric + "/" + predicted.layer->name();
}

// The term that is the plain cross-entropy of the next token.
std::optional<size_t> PerplexityTerm(const Job& job, Phase phase, const Net& net) {
  const LayerProto* loss = NextTokenLoss(job, phase);
  if (loss == nullptr) return std::nullopt;
  const SoftmaxLossProto& conf = loss->softmaxloss_conf();
  if (conf.focal_gamma() > 0 || conf.balance_classes() || !conf.class_weight().empty()) {
    return std::nullopt;
  }
  for (size_t i = 0; i < net.metric_terms.size(); ++i) {
    const MetricTerm& term = net.metric_terms[i];
    if (term.layer == loss && net.metric_names[term.name] == "loss") return i;
  }
  return std::nullopt;
}

// The chance that a row with the label outscores one without it, where a tie counts half.
double AreaUnderRocCurve(tally::Scores& scores) {
  auto& yes = *scores.mutable_yes();
  auto& no = *scores.mutable_no();
  const auto is_nan = [](float score) { return std::isnan(score); };
  if (yes.empty() || no.empty() || std::ranges::any_of(yes, is_nan) ||
      std::ranges::any_of(no, is_nan)) {
    return kUndefined;
  }
  std::sort(yes.begin(), yes.end());
  std::sort(no.begin(), no.end());
  int64_t half_wins = 0;
  int below = 0;
  int not_above = 0;
  for (const float score : yes) {
    while (below < no.size() && no[below] < score) ++below;
    while (not_above < no.size() && no[not_above] <= score) ++not_above;
    half_wins += int64_t{below} + not_above;
  }
  return static_cast<double>(half_wins) / (2.0 * yes.size() * no.size());
}

struct Hits {
  int64_t right = 0;
  int64_t support = 0;
  int64_t predicted = 0;
};

ClassResult ResultOf(int64_t label, const Hits& hits, double auc) {
  const auto share = [&](int64_t whole) {
    return whole == 0 ? 0 : static_cast<double>(hits.right) / whole;
  };
  return {.label = label,
          .support = hits.support,
          .predicted = hits.predicted,
          .precision = share(hits.predicted),
          .recall = share(hits.support),
          .f1 = 2 * share(hits.support + hits.predicted),
          .iou = share(hits.support + hits.predicted - hits.right),
          .auc = auc};
}

void ScoreClasses(const Predicted& predicted, tally::Counts& counts, Results& results) {
  std::map<int64_t, Hits> hits;
  for (const auto& [key, count] : counts.confusion()) {
    const int64_t truth = key / predicted.size;
    const int64_t answer = key % predicted.size;
    results.confusion[{truth, answer}] = count;
    hits[truth].support += count;
    hits[answer].predicted += count;
    if (truth == answer) hits[truth].right = count;
  }
  const double auc =
      counts.scores().empty() ? kUndefined : AreaUnderRocCurve(*counts.mutable_scores(0));
  for (const auto& [label, own] : hits) results.classes.push_back(ResultOf(label, own, auc));
}

void ScoreLabels(const Predicted& predicted, tally::Counts& counts, Results& results) {
  for (int label = 0; label < predicted.size; ++label) {
    const auto cell = [&](int truth, int answer) -> int64_t {
      const auto found = counts.confusion().find(int64_t{4} * label + 2 * truth + answer);
      return found == counts.confusion().end() ? 0 : found->second;
    };
    results.classes.push_back(
        ResultOf(label, {cell(1, 1), cell(1, 1) + cell(1, 0), cell(1, 1) + cell(0, 1)},
                 label < counts.scores_size() ? AreaUnderRocCurve(*counts.mutable_scores(label))
                                              : kUndefined));
  }
}

void ScoreNumbers(const tally::Errors& errors, const Units& units, Results& results) {
  for (int i = 0; i < errors.mean_size(); ++i) {
    const double scale = units.empty() ? 1 : std::abs(units[i].first);
    // A target that never varies leaves nothing to explain: only a perfect answer has an r2 of 1.
    const double unexplained = errors.spread(i) > 0     ? errors.squared(i) / errors.spread(i)
                               : errors.squared(i) == 0 ? 0
                                                        : 1;
    results.targets.push_back({scale * std::sqrt(errors.squared(i) / errors.count()),
                               scale * errors.absolute(i) / errors.count(),
                               errors.count() > 1 ? 1 - unexplained : kUndefined});
  }
}

template <typename Result>
double Mean(const std::vector<Result>& results, double Result::*member) {
  double sum = 0;
  for (const Result& result : results) sum += result.*member;
  return results.empty() ? kUndefined : sum / results.size();
}

double FigureOf(const Results& results, const std::string& metric) {
  if (metric == "rmse") return Mean(results.targets, &TargetResult::rmse);
  if (metric == "mae") return Mean(results.targets, &TargetResult::mae);
  if (metric == "r2") return Mean(results.targets, &TargetResult::r2);
  if (metric == "f1") return Mean(results.classes, &ClassResult::f1);
  if (metric == "iou") return Mean(results.classes, &ClassResult::iou);
  if (metric == "auc") {
    // A label that all samples have, or none, has no auc, and must not void that of the others.
    std::vector<ClassResult> ranked = results.classes;
    std::erase_if(ranked, [](const ClassResult& result) { return std::isnan(result.auc); });
    return Mean(ranked, &ClassResult::auc);
  }
  double right = 0;
  double all = 0;
  for (const auto& [cell, count] : results.confusion) {
    right += cell.first == cell.second ? count : 0;
    all += count;
  }
  return right / all;
}

std::vector<std::string> NamesOf(const Predicted& predicted) {
  const DataFactsProto& facts = predicted.answers->store_conf().facts();
  std::vector<std::string> names;
  if (predicted.kind != Kind::kNumbers) {
    names.assign(facts.class_name().begin(), facts.class_name().end());
  }
  if (predicted.kind != Kind::kClass && facts.target_size() == predicted.size) {
    names.clear();
    for (const ColumnFactsProto& column : facts.target()) names.push_back(column.name());
  }
  while (std::ssize(names) < predicted.size) names.push_back(std::to_string(names.size()));
  return names;
}

SampleResult ResultOf(const tally::Sample& sample, const Results* main, const Units& units) {
  SampleResult result{sample.record(), sample.loss()};
  if (main == nullptr || sample.truth().empty()) return result;
  if (main->kind == Kind::kClass) {
    result.label = std::llround(sample.truth(0));
    result.predicted = std::llround(sample.answer(0));
    result.label_probability = sample.truth_probability();
    result.predicted_probability = sample.answer_probability();
    return result;
  }
  for (int i = 0; i < sample.truth_size(); ++i) {
    const auto [scale, offset] = units.empty() ? std::pair(1.0, 0.0) : units[i];
    const double answer = sample.answer(i);
    result.truths.push_back(scale * sample.truth(i) + offset);
    result.answers.push_back(main->kind == Kind::kLabels ? 1 / (1 + std::exp(-answer))
                                                         : scale * answer + offset);
  }
  return result;
}

// Soft targets have no f1. And a loss that has not said what its scores mean may well take targets
// of only 0 and 1 for yes and no.
bool Applies(const Predicted& predicted, const tally::Counts& counts) {
  return predicted.kind == Kind::kNumbers ? !predicted.is_guess || counts.has_fractions()
                                          : !counts.has_fractions();
}

}  // namespace

std::vector<Figure> MeanFigures(const Net& net, std::span<const double> term_sums) {
  std::vector<Figure> figures;
  figures.reserve(net.metric_names.size());
  for (const std::string& name : net.metric_names) figures.emplace_back(name, 0);
  for (size_t i = 0; i < net.metric_terms.size(); ++i) {
    figures[net.metric_terms[i].name].second += term_sums[2 * i] / term_sums[2 * i + 1];
  }
  return figures;
}

std::vector<std::string> FigureNames(const Job& job, Phase phase, const Net& net) {
  std::vector<std::string> names = net.metric_names;
  if (PerplexityTerm(job, phase, net)) names.emplace_back("perplexity");
  for (auto predicted = net.predicted.rbegin(); predicted != net.predicted.rend(); ++predicted) {
    for (const std::string& metric : MetricsOf(*predicted, net)) {
      names.push_back(FigureName(net, *predicted, metric));
    }
  }
  return names;
}

Scorecard Score(const Job& job, Phase phase, const Net& net, tally::Tally tally,
                const UnitsOf& units_of) {
  const tally::Sums& sums = tally.sums(0);
  const std::span terms(sums.terms().data(), sums.terms_size());
  Scorecard card{MeanFigures(net, terms), {}, {}};
  if (const std::optional<size_t> term = PerplexityTerm(job, phase, net)) {
    card.figures.emplace_back("perplexity", std::exp(terms[2 * *term] / terms[2 * *term + 1]));
  }
  std::optional<Units> listed;  // Those of the last prediction, whose rows the samples list.
  for (int i = tally.counts_size() - 1; i >= 0; --i) {
    const Predicted& predicted = net.predicted[i];
    tally::Counts& counts = *tally.mutable_counts(i);
    if (!Applies(predicted, counts)) continue;
    Results& results =
        card.results.emplace_back(Results{predicted.layer->name(), predicted.answers->name(),
                                          predicted.kind, predicted.of_pixels, NamesOf(predicted)});
    const Units units = predicted.kind == Kind::kNumbers ? units_of(predicted) : Units();
    if (predicted.kind == Kind::kClass) ScoreClasses(predicted, counts, results);
    if (predicted.kind == Kind::kLabels) ScoreLabels(predicted, counts, results);
    if (predicted.kind == Kind::kNumbers) ScoreNumbers(sums.errors(i), units, results);
    for (const std::string& metric : MetricsOf(predicted, net)) {
      const double figure = FigureOf(results, metric);
      if (!std::isnan(figure))
        card.figures.emplace_back(FigureName(net, predicted, metric), figure);
    }
    if (i + 1 == tally.counts_size()) listed = units;
  }
  const Units units = listed.value_or(Units());
  for (const tally::Sample& sample : tally.samples()) {
    card.samples.push_back(ResultOf(sample, listed ? card.results.data() : nullptr, units));
  }
  return card;
}

std::vector<ClassResult> WorstClassesFirst(const Results& results) {
  std::vector<ClassResult> classes = results.classes;
  std::ranges::stable_sort(
      classes, {}, [](const ClassResult& result) { return std::pair(result.f1, -result.support); });
  return classes;
}

std::vector<ConfusionCell> CommonestConfusions(const Results& results, size_t most) {
  std::vector<ConfusionCell> cells(results.confusion.begin(), results.confusion.end());
  std::erase_if(cells, [](const auto& cell) { return cell.first.first == cell.first.second; });
  std::ranges::stable_sort(cells, std::greater(), &ConfusionCell::second);
  cells.resize(std::min(cells.size(), most));
  return cells;
}

}  // namespace lionet
