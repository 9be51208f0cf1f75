#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "report/chart.h"
#include "report/numbers.h"
#include "report/picture.h"
#include "report/sections.h"

namespace lionet::report {
namespace {

constexpr size_t kMostShown = 25;        // Classes in the open table, and in a matrix of numbers.
constexpr size_t kMostFolded = 5000;     // Further classes, in a table that is folded away.
constexpr int64_t kMostHeatCells = 500;  // Along a side of the matrix's picture.
constexpr size_t kMostConfusions = 10;

constexpr Colour kRight = {0x25, 0x63, 0xc9};
constexpr Colour kWrong = {0xc8, 0x35, 0x2e};

const char* RowsNoun(const Results& results) { return results.of_pixels ? "Pixels" : "Samples"; }

void AddClassTable(Element parent, const Results& results, std::span<const ClassResult> classes) {
  const bool of_labels = results.kind == Predicted::Kind::kLabels;
  const bool has_auc = of_labels && !results.of_pixels;
  std::vector<Column> columns = {{of_labels ? "Label" : "Class", false},
                                 {RowsNoun(results)},
                                 {"Precision"},
                                 {"Recall"},
                                 {"F1"}};
  if (results.of_pixels) columns.push_back({"IoU"});
  if (has_auc) columns.push_back({"AUC"});
  const Element table = AddTable(parent, columns);
  for (const ClassResult& result : classes) {
    const Element row = table.Add("tr");
    row.Add("td", "name")
        .Set("title", NameOf(results, result.label, 400))
        .Text(NameOf(results, result.label, 32));
    row.Add("td").Text(Count(result.support));
    // A share of nothing is no figure.
    row.Add("td").Text(Fixed(result.predicted > 0 ? result.precision : NAN, 3));
    row.Add("td").Text(Fixed(result.support > 0 ? result.recall : NAN, 3));
    const Element f1 = row.Add("td").Text(Fixed(result.f1, 3));
    const Element barred = results.of_pixels ? row.Add("td").Text(Fixed(result.iou, 3)) : f1;
    const double share = results.of_pixels ? result.iou : result.f1;
    barred.Add("span", "bar").Add("i").Set("style", fmt::format("width:{:.0f}%", 100 * share));
    if (has_auc) row.Add("td").Text(Fixed(result.auc, 3));
  }
}

void AddClassTables(Element parent, const Results& results) {
  if (results.classes.size() <= kMostShown) return AddClassTable(parent, results, results.classes);
  const std::vector<ClassResult> classes = WorstClassesFirst(results);
  const Element part = parent.Add("div");
  AddClassTable(part, results, std::span(classes).first(kMostShown));
  const size_t more = std::min(classes.size() - kMostShown, kMostFolded);
  const Element rest = AddFolded(part, fmt::format("Those have the lowest F1 of {}. The next {}",
                                                   Count(classes.size()), Count(more)));
  AddClassTable(rest, results, std::span(classes).subspan(kMostShown, more));
}

// A square root, so that a few mistakes in a hundred still show.
double Shade(double share) { return 0.04 + 0.92 * std::sqrt(share); }

void AddMatrix(Element parent, const Results& results) {
  constexpr size_t kLongestLevel = 6;
  const bool few = results.classes.size() <= 4;
  const bool upright = std::ranges::any_of(results.classes, [&](const ClassResult& result) {
    return results.names.at(result.label).size() > (few ? 2 : 0.5) * kLongestLevel;
  });
  const Element table = parent.Add("div", "scroll").Add("table", few ? "matrix few" : "matrix");
  const Element head = table.Add("thead");
  const Element top = head.Add("tr");
  top.Add("th");
  top.Add("th").Set("colspan", results.classes.size()).Add("b").Text("Predicted");
  const Element names = head.Add("tr");
  names.Add("th", "corner").Add("b").Text("True");
  const Element body = table.Add("tbody");
  for (const ClassResult& truth : results.classes) {
    const std::string name = NameOf(results, truth.label, 20);
    names.Add("th").Add("span", upright ? "upright" : "").Text(name);
    const Element row = body.Add("tr");
    row.Add("th").Text(name);
    for (const ClassResult& answer : results.classes) {
      const auto found = results.confusion.find({truth.label, answer.label});
      if (found == results.confusion.end()) {
        row.Add("td", "none").Text("0");
        continue;
      }
      const double share = static_cast<double>(found->second) / truth.support;
      const std::string colour = CssColour(&truth == &answer ? kRight : kWrong);
      row.Add("td", Shade(share) > 0.7 ? "strong" : "")
          .Set("style", fmt::format("background:{}{:02x}", colour, std::lround(255 * Shade(share))))
          .Set("title", fmt::format("{} of {} taken for {}: {}", Percent(share),
                                    NameOf(results, truth.label), NameOf(results, answer.label),
                                    Count(found->second)))
          .Text(results.of_pixels ? Percent(share) : Count(found->second));
    }
  }
}

// A pixel that stands for several cells shows the strongest.
void AddMatrixPicture(Element parent, const Results& results) {
  const int64_t classes = std::ssize(results.classes);
  const int64_t side = std::min(classes, kMostHeatCells);
  std::map<int64_t, int64_t> places;
  for (const ClassResult& result : results.classes) places.emplace(result.label, places.size());
  Picture picture{side, side, std::vector(side * side, Colour{255, 255, 255})};
  std::vector<double> shades(side * side);
  for (const auto& [cell, count] : results.confusion) {
    const int64_t row = places.at(cell.first);
    const int64_t at = row * side / classes * side + places.at(cell.second) * side / classes;
    const double shade = Shade(static_cast<double>(count) / results.classes[row].support);
    if (shade <= shades[at]) continue;
    shades[at] = shade;
    const Colour& colour = cell.first == cell.second ? kRight : kWrong;
    for (size_t c = 0; c < 3; ++c)
      picture.pixels[at][c] = std::lround(255 - shade * (255 - colour[c]));
  }
  const Element figure = parent.Add("figure", "card heat");
  AddDrawing(figure, picture, side, "The confusion matrix");
  figure.Add("figcaption", "legend")
      .Text("True classes go down, and predicted ones across, in the order of their labels.");
}

void AddCommonestConfusions(Element parent, const Results& results) {
  const std::vector<ConfusionCell> cells = CommonestConfusions(results, kMostConfusions);
  if (cells.empty()) return;
  const Element table =
      AddTable(parent, {{"True", false}, {"Taken for", false}, {RowsNoun(results)}});
  for (const auto& [cell, count] : cells) {
    const Element row = table.Add("tr");
    row.Add("td", "name").Text(NameOf(results, cell.first, 32));
    row.Add("td", "name").Text(NameOf(results, cell.second, 32));
    row.Add("td").Text(Count(count));
  }
}

// What every threshold would give for the rarer of two classes.
void AddThresholdCurves(Element parent, const Results& results,
                        std::span<const SampleResult> samples) {
  const bool first_is_rarer = results.classes[0].support < results.classes[1].support;
  const int64_t sought = results.classes[first_is_rarer ? 0 : 1].label;
  std::vector<std::pair<double, bool>> ranked;  // The odds of that class, and whether it is true.
  for (const SampleResult& sample : samples) {
    if (sample.label < 0) continue;
    // Near 1 a probability has no digits left, so the odds go by the smaller of the two.
    const double least =
        sample.label == sample.predicted ? 1 - sample.label_probability : sample.label_probability;
    if (std::isnan(least)) return;
    const double odds = least / (1 - least);
    ranked.emplace_back(sample.predicted == sought ? 1 / odds : odds, sample.label == sought);
  }
  std::ranges::sort(ranked, std::greater());
  const double yeses = std::ranges::count(ranked, true, &std::pair<double, bool>::second);
  const double noes = ranked.size() - yeses;
  if (yeses == 0 || noes == 0) return;
  std::vector<Point> roc = {{0, 0}};
  std::vector<Point> precisions;
  double hits = 0;
  for (size_t i = 0; i < ranked.size(); ++i) {
    hits += ranked[i].second;
    if (i + 1 < ranked.size() && ranked[i + 1].first == ranked[i].first) continue;
    const double taken = i + 1;
    roc.push_back({(taken - hits) / noes, hits / yeses});
    precisions.push_back({precisions.empty() ? 0 : precisions.back().x, hits / taken});
    precisions.push_back({hits / yeses, hits / taken});
  }
  const std::string name = NameOf(results, sought, 32);
  const double share = yeses / ranked.size();
  const Element cards = parent.Add("div", "beside");
  AddChart(cards, {"ROC curve of " + name,
                   "false positive rate",
                   "true positive rate",
                   {{"chance", "faint", Series::Mark::kGuide, {{0, 0}, {1, 1}}},
                    {"", "blue", Series::Mark::kPath, std::move(roc)}}});
  AddChart(cards, {"Precision and recall of " + name,
                   "recall",
                   "precision",
                   {{"chance", "faint", Series::Mark::kGuide, {{0, share}, {1, share}}},
                    {"", "blue", Series::Mark::kPath, std::move(precisions)}}});
}

}  // namespace

void AddClasses(Element parent, const Results& results, std::span<const SampleResult> samples,
                const std::string& suffix) {
  constexpr size_t kMostBeside = 12;
  if (results.classes.empty()) return;
  if (results.kind == Predicted::Kind::kLabels) {
    const Element section =
        AddSection(parent, "labels", "Labels" + suffix,
                   "A label is predicted where its probability is above a half.");
    return AddClassTables(section, results);
  }
  const Element section = AddSection(
      parent, "classes", "Classes" + suffix,
      results.of_pixels ? "The confusion matrix says what each class's pixels were taken for."
                        : "The confusion matrix is shaded by the share of each true class. Red "
                          "cells are mistakes.");
  const size_t count = results.classes.size();
  const Element parts =
      section.Add("div", count > kMostBeside && count <= kMostShown ? "stack" : "beside");
  AddClassTables(parts, results);
  if (count <= kMostShown) {
    AddMatrix(parts, results);
  } else {
    const Element stack = parts.Add("div", "stack inner");
    AddMatrixPicture(stack, results);
    AddCommonestConfusions(stack, results);
  }
  if (results.names.size() == 2 && count == 2) AddThresholdCurves(section, results, samples);
}

}  // namespace lionet::report
