#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/text.h"
#include "data/image/mask_classes.h"
#include "job/phases.h"
#include "predict/trained_model.h"
#include "report/chart.h"
#include "report/numbers.h"
#include "report/sections.h"

namespace lionet::report {
namespace {

using Kind = Predicted::Kind;

// One thing to say of a sample's answer.
struct Remark {
  std::string name;
  std::string text;
  const char* colour = "";
};
using Remarks = std::vector<Remark>;

struct Worst {
  int64_t record;
  std::string source;
  const SampleResult& result;
  Remarks remarks;
};

// Its loss or, if the net has none, its error. NaN if there is neither.
double Badness(const SampleResult& sample) {
  if (!std::isnan(sample.loss)) return sample.loss;
  if (sample.label >= 0) return 1 - sample.label_probability;
  double squares = sample.answers.empty() ? NAN : 0;
  for (size_t i = 0; i < sample.answers.size(); ++i) {
    squares += std::pow(sample.answers[i] - sample.truths[i], 2);
  }
  return squares;
}

Remarks OfClass(const Results& results, const SampleResult& sample) {
  return {{"True", NameOf(results, sample.label)},
          {"Answer",
           fmt::format("{} ({})", NameOf(results, sample.predicted),
                       Percent(sample.predicted_probability)),
           sample.label == sample.predicted ? "green" : "red"}};
}

Remarks OfLabels(const Results& results, const SampleResult& sample) {
  constexpr size_t kLongestList = 200;
  std::vector<std::string> found;
  std::vector<std::string> missed;
  std::vector<std::string> wrong;
  for (size_t i = 0; i < sample.answers.size(); ++i) {
    const bool is_true = sample.truths[i] > 0.5;
    const bool is_given = sample.answers[i] > 0.5;
    if (!is_true && !is_given) continue;
    (!is_true   ? wrong
     : is_given ? found
                : missed)
        .push_back(fmt::format("{} ({})", NameOf(results, i), Percent(sample.answers[i])));
  }
  const auto listed = [&](const char* name, const std::vector<std::string>& labels,
                          const char* colour) -> Remark {
    if (labels.empty()) return {name, "–"};
    return {name, Shortened(Join(labels), kLongestList), colour};
  };
  return {listed("Found", found, "green"), listed("Missed", missed, "red"),
          listed("Wrong", wrong, "red")};
}

// The target that is furthest off, for its usual error.
size_t FurthestTarget(const Results& results, const SampleResult& sample) {
  size_t worst = 0;
  const auto gap = [&](size_t i) {
    const double rmse = results.targets[i].rmse;
    return rmse > 0 ? std::abs(sample.answers[i] - sample.truths[i]) / rmse : 0;
  };
  for (size_t i = 0; i < sample.answers.size(); ++i) {
    if (gap(i) > gap(worst)) worst = i;
  }
  return worst;
}

Remarks OfNumbers(const Results& results, const SampleResult& sample) {
  const size_t worst = FurthestTarget(results, sample);
  const int decimals = DecimalsFor(results.targets[worst].rmse, 3);
  Remarks remarks = {{"True", Fixed(sample.truths[worst], decimals)},
                     {"Answer", Fixed(sample.answers[worst], decimals), "red"}};
  if (sample.answers.size() > 1)
    remarks.insert(remarks.begin(), {"Worst at", NameOf(results, worst)});
  return remarks;
}

bool HasAnswer(const SampleResult& sample) { return sample.label >= 0 || !sample.answers.empty(); }

Remarks RemarksOn(const Evaluation& evaluation, const SampleResult& sample) {
  Remarks remarks;
  if (HasAnswer(sample)) {
    const Results& results = evaluation.results.at(0);
    remarks = results.kind == Kind::kClass    ? OfClass(results, sample)
              : results.kind == Kind::kLabels ? OfLabels(results, sample)
                                              : OfNumbers(results, sample);
  }
  if (!std::isnan(sample.loss)) remarks.push_back({"Loss", Number(sample.loss)});
  return remarks;
}

std::vector<Worst> FindWorst(const Evaluation& evaluation, const Records& records, size_t count) {
  // Where others have an answer, a sample without one is ignored by the job.
  const bool answered = std::ranges::any_of(evaluation.samples, HasAnswer);
  std::vector<std::pair<double, const SampleResult*>> ranked;
  for (const SampleResult& sample : evaluation.samples) {
    const double badness = Badness(sample);
    if (!std::isnan(badness) && HasAnswer(sample) == answered)
      ranked.emplace_back(-badness, &sample);
  }
  const auto end = ranked.begin() + std::min(count, ranked.size());
  std::partial_sort(ranked.begin(), end, ranked.end());
  std::vector<Worst> worst;
  for (const auto& [badness, sample] : std::span(ranked.begin(), end)) {
    worst.push_back({sample->record, records.dataset().Where(sample->record), *sample,
                     RemarksOn(evaluation, *sample)});
  }
  return worst;
}

std::vector<int64_t> RecordsOf(const std::vector<Worst>& worst) {
  std::vector<int64_t> records(worst.size());
  std::ranges::transform(worst, records.begin(), &Worst::record);
  return records;
}

// Less the path of the data, which the page names elsewhere.
std::string ShortSource(const Worst& sample, const Records& records) {
  if (const size_t at = sample.source.rfind(": record "); at != std::string::npos) {
    return sample.source.substr(at + 2);
  }
  const std::filesystem::path data = records.store().path();
  const std::string name = (data.has_filename() ? data : data.parent_path()).filename();
  if (sample.source.starts_with(name)) return sample.source;
  const size_t at = sample.source.find("/" + name);
  return at == std::string::npos ? sample.source : sample.source.substr(at + 1);
}

void AddRemarks(Element card, const Worst& sample, const Records& records) {
  const Element list = card.Add("dl", "facts");
  for (const Remark& remark : sample.remarks) {
    list.Add("dt").Text(remark.name);
    list.Add("dd", remark.colour).Text(remark.text);
  }
  card.Add("p", "source").Set("title", sample.source).Text(ShortSource(sample, records));
}

void AddImages(Element section, const std::vector<Worst>& worst, const Records& records) {
  const Element gallery = section.Add("div", "gallery");
  for (const Worst& sample : worst) {
    const Element card = gallery.Add("div", "card sample");
    AddPhoto(card.Add("div", "pictures"), records.Image(sample.record), sample.source);
    AddRemarks(card, sample, records);
  }
}

// The likeliest class of each pixel, as `lionet predict` writes it. Empty if the model's answer is
// no such thing.
std::vector<int32_t> PredictedMask(TrainedModel& model, const Records& records, int64_t record) {
  const int64_t area = LabelSize(records.store());
  if (model.input_names() != std::vector{records.layer().name()} ||
      ElementCount(model.output_shape()) % area != 0) {
    return {};
  }
  const std::vector<float> values = records.Values(record);
  const std::vector<double> planes = model.RunInputs({{records.layer().name(), values}});
  const int64_t classes = std::ssize(planes) / area;
  std::vector<int32_t> mask(area);
  for (int64_t i = 0; i < area; ++i) {
    if (classes == 1) mask[i] = planes[i] > 0.5;
    for (int32_t label = 1; label < classes; ++label) {
      if (planes[label * area + i] > planes[mask[i] * area + i]) mask[i] = label;
    }
  }
  return mask;
}

void AddMasks(Element section, const std::vector<Worst>& worst, const Records& records,
              const Trial& trial, const RunOptions& options) {
  constexpr int64_t kLongestMask = 320;
  constexpr Colour kIgnored = {0x99, 0x99, 0x99};
  const auto colour_of = [&](int32_t label) {
    if (label == kIgnoredLabel) return kIgnored;
    const uint32_t rgb = ClassColour(records.store().facts(), label);
    return Colour{static_cast<uint8_t>(rgb >> 16), static_cast<uint8_t>(rgb >> 8),
                  static_cast<uint8_t>(rgb)};
  };
  const Element legend = section.Add("p", "legend");
  const Element cards = section.Add("div", "cards");
  TrainedModel model({Job(trial.model.job.source()), trial.model.saved}, options, std::nullopt);
  std::set<int32_t> seen;
  for (const Worst& sample : worst) {
    const Element card = cards.Add("div", "card sample");
    const Element pictures = card.Add("div", "pictures");
    Picture picture = records.Image(sample.record);
    const Element photo = pictures.Add("div");
    AddPhoto(photo, picture, sample.source);
    photo.Text("image");
    for (const auto& [name, mask] :
         {std::pair("true", records.Mask(sample.record)),
          std::pair("predicted", PredictedMask(model, records, sample.record))}) {
      if (mask.empty()) continue;
      seen.insert(mask.begin(), mask.end());
      std::ranges::transform(mask, picture.pixels.begin(), colour_of);
      const Element place = pictures.Add("div");
      AddDrawing(place, picture, kLongestMask, fmt::format("The {} mask", name));
      place.Text(name);
    }
    AddRemarks(card, sample, records);
  }
  const auto& names = records.store().facts().class_name();
  for (const int32_t label : seen) {
    const Element entry = legend.Add("span");
    entry.Add("i", "swatch").Set("style", "color:" + CssColour(colour_of(label)));
    entry.Text(label == kIgnoredLabel ? "ignored"
               : label < names.size() ? Shortened(names[label], 48)
                                      : std::to_string(label));
  }
}

// A window's past, and after it the truth and the forecast.
void AddWindows(Element section, const std::vector<Worst>& worst, const Records& records,
                const Results& results) {
  const int horizon = records.store().horizon();
  const Element cards = section.Add("div", "cards");
  for (const Worst& sample : worst) {
    const int column = static_cast<int>(FurthestTarget(results, sample.result)) / horizon;
    const std::vector<double> past = records.Past(sample.record, column);
    Series truths{"true", "blue", Series::Mark::kPath};
    for (const double value : past) {
      truths.points.push_back({1.0 + truths.points.size() - past.size(), value});
    }
    Series answers{"forecast", "orange", Series::Mark::kPath, {truths.points.back()}};
    for (int step = 0; step < horizon; ++step) {
      truths.points.push_back({step + 1.0, sample.result.truths[column * horizon + step]});
      answers.points.push_back({step + 1.0, sample.result.answers[column * horizon + step]});
    }
    const Chart chart{
        records.store().target_column(column), "steps ahead", "", {truths, answers}, true};
    AddRemarks(AddChart(cards, chart).Add("div", "sample"), sample, records);
  }
}

void AddTexts(Element section, const std::vector<Worst>& worst, const Records& records) {
  const std::vector<std::string> texts = records.Texts(RecordsOf(worst));
  const Element cards = section.Add("div", "cards");
  for (size_t i = 0; i < worst.size(); ++i) {
    const Element card = cards.Add("div", "card sample");
    card.Add("pre").Add("bdi").Text(texts[i]);
    AddRemarks(card, worst[i], records);
  }
}

void AddRows(Element section, const std::vector<Worst>& worst, const Records& records) {
  constexpr size_t kMostColumns = 60;
  constexpr size_t kLongestCell = 600;
  constexpr size_t kLongestOnOneLine = 40;
  const std::vector<Cells> rows = records.Rows(RecordsOf(worst));
  std::vector<Column> columns;
  for (const Remark& remark : worst[0].remarks) columns.push_back({remark.name, false});
  columns.push_back({"Where", false});
  const size_t width = std::min(rows[0].size(), kMostColumns);
  for (size_t i = 0; i < width; ++i) columns.push_back({Shortened(rows[0][i].first, 48), false});
  const Element table = AddTable(section, columns);
  for (size_t i = 0; i < worst.size(); ++i) {
    const Element row = table.Add("tr", "sample");
    for (const Remark& remark : worst[i].remarks) {
      row.Add("td", fmt::format("name answer {}", remark.colour)).Text(remark.text);
    }
    row.Add("td", "name source").Set("title", worst[i].source).Text(ShortSource(worst[i], records));
    for (size_t column = 0; column < width; ++column) {
      const std::string text = column < rows[i].size() ? rows[i][column].second : "";
      row.Add("td", text.size() > kLongestOnOneLine ? "long" : "name")
          .Text(Shortened(text, kLongestCell));
    }
  }
  if (width == rows[0].size()) return;
  section.Add("p", "legend")
      .Text(fmt::format("These are the first {} of {} columns.", width, Count(rows[0].size())));
}

}  // namespace

void AddWorst(Element parent, const Trial& trial, const Records& records, int count,
              const RunOptions& options) {
  const Evaluation& evaluation = trial.evaluation;
  const std::vector<Worst> worst = FindWorst(evaluation, records, count);
  if (worst.empty()) return;
  const Element section = AddSection(
      parent, "worst", "Worst samples",
      fmt::format("The {} with the highest {}.", Count(worst.size(), "sample", "samples"),
                  std::isnan(worst[0].result.loss) ? "error" : "loss"));
  if (HasMasks(records.store())) {
    AddMasks(section, worst, records, trial, options);
  } else if (records.are_images()) {
    AddImages(section, worst, records);
  } else if (IsTextInput(records.layer())) {
    AddTexts(section, worst, records);
  } else if (!worst[0].result.answers.empty() && records.Forecasts(evaluation.results[0])) {
    AddWindows(section, worst, records, evaluation.results[0]);
  } else {
    AddRows(section, worst, records);
  }
}

}  // namespace lionet::report
