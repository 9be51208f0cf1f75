#include "backend/kernels/epilogue.h"

#include <fmt/core.h>

#include <algorithm>

#include "backend/kernels/ops.h"
#include "base/dtype.h"

namespace lionet::kernels {
namespace {

// x -> the sums of x and of its square. Moments about 0 cancel the variance's digits where the mean
// is large. But by the time that this matters in float32, numbers of 16 bits have lost theirs.
Signature PowerSums(const Signature& moments) {
  const Shape& x = moments.inputs[0].shape;
  const Expression powers = {
      .code = {{.op = Operator::kLoad}, {.op = Operator::kMultiply, .operands = {0, 0}}},
      .draws = {},
      .results = {0, 1}};
  return {op::Map{x, powers, 2, x[1]}, moments.inputs, {}};
}

}  // namespace

std::optional<Epilogue> Epilogue::Of(const Chain& chain, int64_t rows, int64_t columns) {
  const bool is_moments = std::holds_alternative<op::Moments>(chain.second.op);
  if (is_moments ? !IsNarrow(chain.second.inputs[0].dtype)
                 : !std::holds_alternative<op::Map>(chain.second.op)) {
    return std::nullopt;
  }
  PlacedMap placed(is_moments ? PowerSums(chain.second) : chain.second,
                   static_cast<int>(chain.first.inputs.size()),
                   static_cast<int>(chain.first.outputs.size()));
  const op::Map& map = placed.map;
  placed.outputs.resize(map.expression.results.size());
  // A result has a number for each element, or for each row.
  const auto lines_up = [&](const auto& result) {
    const Shape& shape = placed.inputs[result.first].shape;
    return !map.slices.contains(result.first) &&
           (ElementCount(shape) == rows * columns ||
            (chain.first.outputs[result.second].shape == Shape{rows, 1} &&
             map.shape.back() == columns && shape.back() == 1));
  };
  if (ElementCount(map.shape) != rows * columns || (map.sums > 0 && map.columns != columns) ||
      !std::ranges::all_of(chain.results, lines_up) || NeedsExactRounding(map.expression)) {
    return std::nullopt;
  }
  return Epilogue(chain, std::move(placed), columns);
}

void Epilogue::StoreResult() {
  if (chain_->kept.empty()) return;
  Expression& expression = placed_.map.expression;
  const auto after_stored = static_cast<ptrdiff_t>(placed_.map.stored());
  expression.results.insert(expression.results.begin() + after_stored,
                            static_cast<int>(expression.code.size()));
  expression.code.push_back({.op = Operator::kLoad, .index = chain_->results.begin()->first});
  placed_.outputs.insert(placed_.outputs.begin() + after_stored, 0);
}

MapLoads Epilogue::Define(int width, const std::map<int, std::string>& results,
                          const std::map<int, std::string>& inputs, Source& source) const {
  MapWalk walk = {width, columns_};
  for (const auto& [input, result] : chain_->results) walk.held[input] = results.at(result);
  for (const auto& [input, theirs] : chain_->shared) {
    if (inputs.contains(theirs) && !placed_.map.slices.contains(input)) {
      walk.held[input] = inputs.at(theirs);
    }
  }
  source.Define("WIDTH", width).Define("COLUMNS", columns_);
  return DefineMap(placed_, walk, source);
}

void Epilogue::Launch(Source source, int64_t groups, int group_size, int64_t shares,
                      Planner& planner) const {
  const int sums = placed_.map.sums;
  if (sums == 0) return planner.AddGroups(std::move(source), groups, group_size);
  const int64_t partials = planner.ReserveScratch(shares * sums * columns_);
  planner.AddGroups(source.Scratch("partials", partials), groups, group_size);

  Source finish("reduce", {"epilogue", "reduce"});
  const auto first_output = static_cast<int>(chain_->first.outputs.size());
  if (const auto* moments = std::get_if<op::Moments>(&chain_->second.op)) {
    finish.Define("SAMPLES", chain_->second.inputs[0].shape[0])
        .DefineFloat("EPSILON", moments->epsilon)
        .Output("mean", first_output)
        .Output("variance", first_output + 1)
        .Output("gain", first_output + 2);
  } else {
    std::string stores;
    const int first_sum = first_output + static_cast<int>(chain_->second.outputs.size()) - sums;
    for (int sum = 0; sum < sums; ++sum) {
      finish.Output(fmt::format("sum{}", sum), first_sum + sum);
      stores += fmt::format("sum{0}[column] = sums[{0}]; ", sum);
    }
    finish.DefineText("STORE_SUMS", stores);
  }
  FinishReduction(finish, {shares, columns_, columns_, sums}, partials, planner);
}

}  // namespace lionet::kernels
