// Predictions as CSV or .npy.
#include "lionet/predict.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "base/text.h"
#include "data/array/array_file.h"
#include "data/file_kind.h"
#include "data/table/csv_rows.h"
#include "driver/weights.h"
#include "launch/console.h"
#include "predict/output_file.h"
#include "store/file.h"

namespace lionet {
namespace {

// A spreadsheet would run a cell that starts as a formula does, even in quotes. A leading
// apostrophe makes it text.
std::string Cell(const std::string& text) {
  const size_t first = text.find_first_not_of(' ');
  const bool formula = first != std::string::npos &&
                       !std::isfinite(ParseNumber(text).value_or(NAN)) &&
                       std::string_view("=+-@\t\r\n").find(text[first]) != std::string_view::npos;
  std::string cell = formula ? "'" + text : text;
  if (cell.find_first_of(",;\"\t\r\n") == std::string::npos) return cell;
  std::string quoted = "\"";
  for (const char letter : cell) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

class CsvLines {
 public:
  CsvLines(const Predictor& model, const PredictOptions& options)
      : names_(model.output_names()),
        prefix_(options.layer.value_or("output")),
        top_(model.classifies() ? std::min<size_t>(options.top.value_or(kDefaultTop), names_.size())
                                : 0) {}

  std::string operator()(const Prediction& one) const {
    std::string line = (one.index == 0 ? Header(one.values.size()) : "") + Cell(one.source);
    if (top_ == 0) {
      for (const float value : one.values) line += fmt::format(",{}", value);
      return line + "\n";
    }
    if (std::ranges::any_of(one.values, [](float value) { return std::isnan(value); })) {
      throw RunFailed("{}: the model's scores are NaN or infinite", one.source);
    }
    std::vector<size_t> order(names_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::partial_sort(order, order.begin() + static_cast<ptrdiff_t>(top_), {},
                              [&](size_t i) { return std::pair(-one.values[i], i); });
    for (const size_t i : std::span(order).first(top_)) {
      line += fmt::format(",{},{:.6g}", Cell(names_[i]), one.values[i]);
    }
    return line + "\n";
  }

 private:
  static constexpr int kDefaultTop = 3;

  std::string Header(size_t values) const {
    std::string line = top_ > 0 ? "input,class,probability" : "input";
    for (size_t rank = 2; rank <= top_; ++rank) {
      line += fmt::format(",class_{0},probability_{0}", rank);
    }
    for (size_t i = 0; i < values && top_ == 0; ++i) {
      line += "," + Cell(names_.empty() ? fmt::format("{}_{}", prefix_, i) : names_[i]);
    }
    return line + "\n";
  }

  const std::vector<std::string>& names_;
  std::string prefix_;
  size_t top_;
};

std::string NpyBytes(const Prediction& one) {
  Shape shape = one.shape;
  shape.insert(shape.begin(), one.count);
  std::string bytes = one.index == 0 ? NpyHeader(shape) : "";
  return bytes.append(reinterpret_cast<const char*>(one.values.data()), one.values.size_bytes());
}

}  // namespace

void Predict(const PredictOptions& options) {
  if (options.output) {
    CheckOutputFile(*options.output,
                    {options.input, options.run.job, options.run.checkpoint.value_or("")});
  }
  const bool as_npy = Lowered(options.output.value_or("")).ends_with(".npy");
  Predictor model(options.run, options.layer);
  if (options.top && (!model.classifies() || as_npy || *options.top < 1)) {
    throw BadInput("--top is how many classes, from 1, to write as CSV; this output has none");
  }
  const CsvLines lines(model, options);
  int64_t count = 0;
  const auto write_all = [&](const std::function<void(std::string_view)>& write) {
    constexpr size_t kWriteBytes = size_t{1} << 16;
    std::string pending;
    model.RunFile(options.input, [&](const Prediction& one) {
      pending += as_npy ? NpyBytes(one) : lines(one);
      if (pending.size() >= kWriteBytes) write(std::exchange(pending, {}));
      ++count;
    });
    write(pending);
  };
  if (!options.output) {
    write_all(PrintResult);
    return;
  }
  ReplaceFileBy(*options.output, [&](const File& file) {
    write_all([&](std::string_view bytes) { file.Write(bytes); });
  });
  Say(fmt::format("Wrote {} to {}", Counted(count, "prediction"), *options.output));
}

}  // namespace lionet
