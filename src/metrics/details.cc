#include "metrics/details.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "job/excerpt.h"

namespace lionet {
namespace {

using Json = nlohmann::ordered_json;
using Kind = Predicted::Kind;
using Lines = std::vector<std::string>;
using Table = std::vector<std::vector<std::string>>;

// The most rows of a table, and so the most classes of a matrix.
constexpr size_t kMostRows = 20;

std::string Name(const Results& results, int64_t index) {
  constexpr size_t kLongest = 40;
  return Excerpt(results.names.at(index), kLongest);
}

// The first `names` columns go to the left, and the others to the right.
void AddTable(const Table& table, size_t names, Lines& lines) {
  std::vector<size_t> widths(table[0].size());
  for (const auto& row : table) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : table) {
    std::string& line = lines.emplace_back();
    for (size_t i = 0; i < row.size(); ++i) {
      line += i < names ? fmt::format("  {:<{}}", row[i], widths[i])
                        : fmt::format("  {:>{}}", row[i], widths[i]);
    }
  }
}

// The figures that a class of these results has, by name.
std::vector<Figure> FiguresOf(const Results& results, const ClassResult& result) {
  std::vector<Figure> figures = {
      {"precision", result.precision}, {"recall", result.recall}, {"f1", result.f1}};
  if (results.of_pixels) {
    figures.emplace_back("iou", result.iou);
  } else if (results.kind == Kind::kLabels) {
    figures.emplace_back("auc", result.auc);
  }
  return figures;
}

void AddClasses(const Results& results, Lines& lines) {
  std::vector<ClassResult> shown = results.classes;
  if (shown.size() > kMostRows) {
    lines.push_back(fmt::format("The {} of {} with the lowest f1:", kMostRows, shown.size()));
    shown = WorstClassesFirst(results);
    shown.resize(kMostRows);
  }
  Table table = {
      {results.kind == Kind::kClass ? "class" : "label", results.of_pixels ? "pixels" : "samples"}};
  for (const Figure& figure : FiguresOf(results, {})) table[0].push_back(figure.first);
  for (const ClassResult& result : shown) {
    table.push_back({Name(results, result.label), std::to_string(result.support)});
    for (const auto& [name, value] : FiguresOf(results, result)) {
      table.back().push_back(std::isnan(value) ? "-" : fmt::format("{:.4f}", value));
    }
  }
  AddTable(table, 1, lines);
}

// A column is headed by its class's number, as names would make the matrix too wide.
void AddMatrix(const Results& results, Lines& lines) {
  lines.emplace_back("Confusion, with a row for each true class and a column for each predicted:");
  Table table = {{"", ""}};
  for (const ClassResult& truth : results.classes) {
    const std::string number = std::to_string(truth.label);
    const std::string name = Name(results, truth.label);
    table[0].push_back(number);
    table.push_back({number, name == number ? "" : name});
    for (const ClassResult& answer : results.classes) {
      const auto cell = results.confusion.find({truth.label, answer.label});
      table.back().push_back(cell == results.confusion.end() ? "." : std::to_string(cell->second));
    }
  }
  AddTable(table, 2, lines);
}

void AddCommonestConfusions(const Results& results, Lines& lines) {
  const std::vector<ConfusionCell> cells = CommonestConfusions(results, kMostRows / 2);
  if (cells.empty()) return;
  lines.emplace_back("The commonest confusions:");
  Table table = {{"true", "predicted", "times"}};
  for (const auto& [cell, count] : cells) {
    table.push_back({Name(results, cell.first), Name(results, cell.second), std::to_string(count)});
  }
  AddTable(table, 2, lines);
}

// One target says no more than the line of figures, and the many of an image say nothing.
void AddTargets(const Results& results, Lines& lines) {
  if (results.targets.size() < 2 || results.targets.size() > 2 * kMostRows) return;
  Table table = {{"target", "rmse", "mae", "r2"}};
  for (int64_t i = 0; i < std::ssize(results.targets); ++i) {
    const TargetResult& target = results.targets[i];
    table.push_back({Name(results, i), fmt::format("{:.6g}", target.rmse),
                     fmt::format("{:.6g}", target.mae), fmt::format("{:.4f}", target.r2)});
  }
  AddTable(table, 1, lines);
}

Json ToJson(const Results& results) {
  Json json = Json::object();
  for (size_t i = 0; i < results.targets.size(); ++i) {
    const auto& [rmse, mae, r2] = results.targets[i];
    json["targets"].push_back(
        {{"name", results.names[i]}, {"rmse", rmse}, {"mae", mae}, {"r2", r2}});
  }
  for (const ClassResult& result : results.classes) {
    Json entry = {{"label", result.label},
                  {"name", results.names.at(result.label)},
                  {"support", result.support},
                  {"predicted", result.predicted}};
    for (const auto& [name, value] : FiguresOf(results, result)) entry[name] = value;
    json["classes"].push_back(std::move(entry));
  }
  for (const auto& [cell, count] : results.confusion) {
    json["confusion"].push_back({cell.first, cell.second, count});
  }
  return json;
}

}  // namespace

Lines DetailLines(const std::vector<Results>& all) {
  Lines lines;
  for (const Results& results : all) {
    Lines own;
    AddTargets(results, own);
    if (!results.classes.empty()) AddClasses(results, own);
    if (!results.confusion.empty()) {
      (results.classes.size() > kMostRows ? AddCommonestConfusions : AddMatrix)(results, own);
    }
    if (all.size() > 1 && !own.empty()) lines.push_back(fmt::format("Of '{}':", results.layer));
    lines.insert(lines.end(), own.begin(), own.end());
  }
  return lines;
}

std::string DetailsJson(const std::vector<Results>& all) {
  Json json = Json::object();
  for (const Results& results : all) json[results.layer] = ToJson(results);
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace lionet
