#include "metrics/tally.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/fail.h"
#include "net/predictions.h"

namespace lionet {
namespace {

using Kind = Predicted::Kind;
using SumsList = google::protobuf::RepeatedPtrField<tally::Sums>;

double SumOf(std::span<const float> block, Range floats) {
  return std::accumulate(block.begin() + floats.first, block.begin() + floats.end, 0.0);
}

// The means and spreads combine as Chan, Golub and LeVeque give it, which loses nothing to targets
// that lie far from 0.
void Add(const tally::Errors& from, tally::Errors& to) {
  if (from.count() == 0) return;
  if (to.count() == 0) return to.CopyFrom(from);
  const double share = static_cast<double>(from.count()) / (from.count() + to.count());
  for (int i = 0; i < from.mean_size(); ++i) {
    const double gap = from.mean(i) - to.mean(i);
    to.set_mean(i, to.mean(i) + gap * share);
    to.set_spread(i, to.spread(i) + from.spread(i) + gap * gap * share * to.count());
    to.set_squared(i, to.squared(i) + from.squared(i));
    to.set_absolute(i, to.absolute(i) + from.absolute(i));
  }
  to.set_count(to.count() + from.count());
}

void Add(const tally::Sums& from, tally::Sums& to) {
  for (int i = 0; i < from.terms_size(); ++i) to.set_terms(i, to.terms(i) + from.terms(i));
  for (int i = 0; i < from.errors_size(); ++i) Add(from.errors(i), *to.mutable_errors(i));
  to.set_end(from.end());
}

// Appends a subtree, and joins it with each sibling that it completes.
void Append(tally::Sums subtree, SumsList& list) {
  for (; !list.empty(); list.RemoveLast()) {
    tally::Sums& last = *list.rbegin();
    const int64_t size = subtree.end() - subtree.first();
    if (last.first() + size != subtree.first() || last.first() % (2 * size) != 0) break;
    Add(subtree, last);
    subtree.Swap(&last);
  }
  list.Add(std::move(subtree));
}

tally::Sums ZeroSums(const Net& net) {
  tally::Sums sums;
  sums.mutable_terms()->Resize(2 * static_cast<int>(net.metric_terms.size()), 0);
  for (size_t i = 0; i < net.predicted.size(); ++i) sums.add_errors();
  return sums;
}

// A micro-batch's rows of one prediction.
class PredictionView {
 public:
  PredictionView(const EvaluatedPass& pass, const PredictionRows& rows)
      : predicted_(pass.net.predicted[rows.predicted]),
        samples_(pass.net.micro_batches[rows.micro_batch].rows),
        real_(pass.real_rows[rows.micro_batch]) {
    for (const auto& [column, floats] : ColumnLayout(predicted_, samples_)) {
      columns_[column] = pass.rows.subspan(rows.floats.first + floats.first, floats.size());
    }
  }

  const Predicted& predicted() const { return predicted_; }
  // Empty if the prediction lacks it.
  std::span<const float> operator[](Column column) const {
    return columns_.contains(column) ? columns_.at(column) : std::span<const float>();
  }
  // Those that neither pad the batch nor are ignored.
  template <typename Visit>
  void ForEachRow(Visit visit) const {
    const std::span<const float> counted = columns_.at(Column::kCounted);
    const int64_t each = predicted_.positions / predicted_.steps;
    for (int64_t step = 0; step < predicted_.steps; ++step) {
      const int64_t first = step * samples_ * each;
      for (int64_t row = first; row < first + real_ * each; ++row) {
        if (counted[row] != 0) visit(row);
      }
    }
  }

 private:
  const Predicted& predicted_;
  int64_t samples_;
  int64_t real_;
  std::map<Column, std::span<const float>> columns_;
};

bool IsFraction(float target) { return target != 0 && target != 1; }

tally::Scores& ScoresOf(tally::Counts& counts, int64_t label) {
  while (counts.scores_size() <= label) counts.add_scores();
  return *counts.mutable_scores(static_cast<int>(label));
}

void AddScore(tally::Scores& scores, bool yes, float score) {
  yes ? scores.add_yes(score) : scores.add_no(score);
}

void CountClasses(const PredictionView& view, tally::Counts& counts) {
  const int64_t classes = view.predicted().size;
  const std::span<const float> truth = view[Column::kTruth];
  const std::span<const float> answer = view[Column::kAnswer];
  const std::span<const float> margin = view[Column::kMargin];
  const auto is_class = [&](float x) { return x >= 0 && x < classes && x == std::floor(x); };
  // Neighbouring pixels mostly share their cell, which spares them the look-up.
  int64_t key = -1;
  int64_t* cell = nullptr;
  view.ForEachRow([&](int64_t row) {
    if (!is_class(truth[row]) || !is_class(answer[row])) return counts.set_has_fractions(true);
    const int64_t own = static_cast<int64_t>(truth[row]) * classes + std::llround(answer[row]);
    if (cell == nullptr || own != key) cell = &(*counts.mutable_confusion())[key = own];
    ++*cell;
    if (!margin.empty()) AddScore(ScoresOf(counts, 0), truth[row] == 1, margin[row]);
  });
}

void CountLabels(const PredictionView& view, tally::Counts& counts) {
  const int64_t labels = view.predicted().size;
  const std::span<const float> truth = view[Column::kTruth];
  const std::span<const float> score = view[Column::kAnswer];
  const bool keeps_scores = labels <= kMostListedColumns && !view.predicted().of_pixels;
  std::vector<int64_t> cells(4 * labels);
  view.ForEachRow([&](int64_t row) {
    for (int64_t label = 0, at = row * labels; label < labels; ++label, ++at) {
      if (IsFraction(truth[at])) counts.set_has_fractions(true);
      if (counts.has_fractions()) return;
      ++cells[4 * label + (truth[at] == 1 ? 2 : 0) + (score[at] > 0 ? 1 : 0)];
      if (keeps_scores) AddScore(ScoresOf(counts, label), truth[at] == 1, score[at]);
    }
  });
  for (int64_t key = 0; key < std::ssize(cells); ++key) {
    if (cells[key] > 0) (*counts.mutable_confusion())[key] += cells[key];
  }
}

tally::Errors SumErrors(const PredictionView& view, tally::Counts& counts) {
  const int size = static_cast<int>(view.predicted().size);
  const std::span<const float> truth = view[Column::kTruth];
  const std::span<const float> answer = view[Column::kAnswer];
  tally::Errors errors;
  const auto zeros = [&](auto* field) {
    field->Resize(size, 0);
    return std::span(field->mutable_data(), size);
  };
  const std::span<double> mean = zeros(errors.mutable_mean());
  const std::span<double> spread = zeros(errors.mutable_spread());
  const std::span<double> squared = zeros(errors.mutable_squared());
  const std::span<double> absolute = zeros(errors.mutable_absolute());
  view.ForEachRow([&](int64_t row) {
    errors.set_count(errors.count() + 1);
    const std::span<const float> targets = truth.subspan(row * size, size);
    if (std::ranges::any_of(targets, IsFraction)) counts.set_has_fractions(true);
    for (int i = 0; i < size; ++i) mean[i] += targets[i];
  });
  for (double& sum : mean) sum /= std::max<int64_t>(errors.count(), 1);
  view.ForEachRow([&](int64_t row) {
    for (int i = 0; i < size; ++i) {
      const double target = truth[row * size + i];
      const double error = answer[row * size + i] - target;
      spread[i] += (target - mean[i]) * (target - mean[i]);
      squared[i] += error * error;
      absolute[i] += std::abs(error);
    }
  });
  return errors;
}

// A sample's part in the metric "loss", or NaN. The floats of a term are [steps, samples, ...].
double SampleLoss(const EvaluatedPass& pass, int micro_batch, int64_t row) {
  const Net& net = pass.net;
  const int64_t samples = net.micro_batches[micro_batch].rows;
  std::optional<double> loss;
  for (const Metric& metric : net.metrics) {
    if (metric.micro_batch != micro_batch || net.metric_names[metric.name] != "loss") continue;
    const auto layer = std::ranges::find(net.layers, net.metric_terms[metric.term].layer->name(),
                                         &LayerSummary::name);
    if (metric.floats.size() % (layer->steps * samples) != 0) continue;
    const int64_t each = metric.floats.size() / (layer->steps * samples);
    for (int64_t step = 0; step < layer->steps; ++step) {
      const int64_t first = metric.floats.first + (step * samples + row) * each;
      loss = loss.value_or(0) + SumOf(pass.metrics, {first, first + each}) / metric.positions;
    }
  }
  return loss.value_or(std::numeric_limits<double>::quiet_NaN());
}

void ListAnswer(const PredictionView& view, int64_t row, tally::Sample& sample) {
  const bool is_class = view.predicted().kind == Kind::kClass;
  const int64_t width = is_class ? 1 : view.predicted().size;
  if (view.predicted().positions > 1 || width > kMostListedColumns) return;
  if (view[Column::kCounted][row] == 0) return;
  for (int64_t at = row * width; at < (row + 1) * width; ++at) {
    sample.add_truth(view[Column::kTruth][at]);
    sample.add_answer(view[Column::kAnswer][at]);
  }
  if (!is_class) return;
  sample.set_truth_probability(view[Column::kTruthProbability][row]);
  sample.set_answer_probability(view[Column::kAnswerProbability][row]);
}

void ListSamples(const EvaluatedPass& pass, tally::Tally& tally) {
  for (int micro_batch = 0; micro_batch < std::ssize(pass.real_rows); ++micro_batch) {
    std::optional<PredictionView> last;
    for (const PredictionRows& rows : pass.net.prediction_rows) {
      if (rows.micro_batch == micro_batch) last.emplace(pass, rows);
    }
    for (int64_t row = 0; row < pass.real_rows[micro_batch]; ++row) {
      tally::Sample& sample = *tally.add_samples();
      sample.set_record(pass.record_at(micro_batch, row));
      sample.set_loss(SampleLoss(pass, micro_batch, row));
      if (last) ListAnswer(*last, row, sample);
    }
  }
}

void Add(const tally::Counts& from, tally::Counts& to) {
  for (const auto& [key, count] : from.confusion()) (*to.mutable_confusion())[key] += count;
  for (int i = 0; i < from.scores_size(); ++i) ScoresOf(to, i).MergeFrom(from.scores(i));
  if (from.has_fractions()) to.set_has_fractions(true);
}

// The indices that Merge and its callers use must lie in what a worker has sent.
bool Suits(const tally::Sums& sums, const Net& net) {
  const auto suits = [](const tally::Errors& errors, const Predicted& predicted) {
    const auto whole = [&](const auto& field) { return field.size() == predicted.size; };
    return errors.count() == 0 ||
           (errors.count() > 0 && whole(errors.mean()) && whole(errors.spread()) &&
            whole(errors.squared()) && whole(errors.absolute()));
  };
  return sums.first() < sums.end() && sums.terms_size() == 2 * std::ssize(net.metric_terms) &&
         std::ranges::equal(sums.errors(), net.predicted, suits);
}

}  // namespace

void AddTermSums(const Net& net, std::span<const float> metrics, int64_t samples,
                 std::span<double> sums) {
  // Other workers' metrics in the block stay 0.
  for (const Metric& metric : net.metrics) {
    sums[2 * metric.term] += SumOf(metrics, metric.floats) / metric.positions;
    sums[2 * metric.term + 1] += SumOf(metrics, metric.weights) / metric.positions;
  }
  for (size_t term = 0; term < net.metric_terms.size(); ++term) {
    if (!net.metric_terms[term].weighted) sums[2 * term + 1] += samples;
  }
}

void Tallier::Add(const EvaluatedPass& pass) {
  if (batch_.end() != pass.batch + 1) {
    CloseBatch();
    batch_ = ZeroSums(pass.net);
    batch_.set_first(pass.batch);
    batch_.set_end(pass.batch + 1);
  }
  AddTermSums(pass.net, pass.metrics, std::reduce(pass.real_rows.begin(), pass.real_rows.end()),
              std::span(batch_.mutable_terms()->mutable_data(), batch_.terms_size()));
  while (tally_.counts_size() < std::ssize(pass.net.predicted)) tally_.add_counts();
  for (const PredictionRows& rows : pass.net.prediction_rows) {
    if (rows.worker != pass.worker) continue;
    const PredictionView view(pass, rows);
    tally::Counts& counts = *tally_.mutable_counts(rows.predicted);
    switch (view.predicted().kind) {
      case Kind::kClass:
        CountClasses(view, counts);
        break;
      case Kind::kLabels:
        CountLabels(view, counts);
        break;
      case Kind::kNumbers:
        lionet::Add(SumErrors(view, counts), *batch_.mutable_errors(rows.predicted));
    }
  }
  if (pass.record_at) ListSamples(pass, tally_);
}

void Tallier::CloseBatch() {
  if (batch_.end() > 0) Append(std::exchange(batch_, {}), *tally_.mutable_sums());
}

tally::Tally Tallier::Finish() && {
  CloseBatch();
  return std::move(tally_);
}

tally::Tally Merge(const Net& net, std::vector<tally::Tally> parts) {
  tally::Tally whole;
  for (size_t i = 0; i < net.predicted.size(); ++i) whole.add_counts();
  // Workers that run one copy of the net together have sums of the same batches.
  std::map<int64_t, tally::Sums> subtrees;
  for (tally::Tally& part : parts) {
    if (part.counts_size() > whole.counts_size() ||
        !std::ranges::all_of(part.sums(), [&](const auto& sums) { return Suits(sums, net); })) {
      throw RunFailed("a worker has sent the tally of another net");
    }
    for (tally::Sums& sums : *part.mutable_sums()) {
      const auto [known, is_new] = subtrees.try_emplace(sums.first());
      is_new ? known->second.Swap(&sums) : Add(sums, known->second);
    }
    for (int i = 0; i < part.counts_size(); ++i) Add(part.counts(i), *whole.mutable_counts(i));
    whole.mutable_samples()->MergeFrom(part.samples());
    part.Clear();
  }
  SumsList roots;
  for (auto& entry : subtrees) Append(std::move(entry.second), roots);
  tally::Sums& total = *whole.add_sums() = ZeroSums(net);
  for (const tally::Sums& root : roots) Add(root, total);
  return whole;
}

}  // namespace lionet
