// Einsum, as transposes, sums and batched matrix products. Operands are multiplied two at a time,
// each time the pair with the smallest product.
#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <string>
#include <utility>

#include "base/fail.h"
#include "base/text.h"
#include "graph/graph.h"

namespace lionet {
namespace {

// A label for each axis: its letter, or below 0 for the axes of "...", where -1 is the last.
using Labels = std::vector<int>;
using Sizes = std::map<int, int64_t>;

constexpr int kFirstBatchLabel = 128;  // After all letters.

bool Has(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

Labels Joined(Labels first, const Labels& second, const Labels& third = {}) {
  first.insert(first.end(), second.begin(), second.end());
  first.insert(first.end(), third.begin(), third.end());
  return first;
}

// Those of `labels` that `others` has, or those that it lacks.
Labels Among(Labels labels, const Labels& others, bool wanted = true) {
  std::erase_if(labels, [&](int label) { return Has(others, label) != wanted; });
  return labels;
}

// One operand's part of an equation, or the result's.
struct Subscripts {
  explicit Subscripts(std::string_view text) {
    for (size_t i = 0; i < text.size(); ++i) {
      const char c = text[i];
      if (text.substr(i).starts_with("...") && !has_ellipsis) {
        has_ellipsis = true;
        i += 2;
      } else if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z')) {
        (has_ellipsis ? after : before).push_back(c);
      } else {
        throw BadInput("each of its parts may have only letters and one \"...\"");
      }
    }
  }

  int letters() const { return static_cast<int>(before.size() + after.size()); }
  Labels Expanded(int further_axes) const {
    Labels further(has_ellipsis ? further_axes : 0);
    std::iota(further.begin(), further.end(), -further_axes);
    return Joined(before, further, after);
  }

  Labels before;
  Labels after;
  bool has_ellipsis = false;
};

struct Equation {
  std::vector<Labels> operands;
  Labels result;
};

Equation Parse(std::string text, const std::vector<Value>& operands, int batch_axes) {
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  std::string_view left = std::string_view(text).substr(0, arrow);
  if (const int64_t parts = std::ranges::count(left, ',') + 1; parts != std::ssize(operands)) {
    throw BadInput("it is for {}, but has {}", Counted(parts, "operand"), operands.size());
  }
  Labels batch(batch_axes);
  std::iota(batch.begin(), batch.end(), kFirstBatchLabel);
  Equation equation;
  std::map<int, int> uses;
  int most_further = 0;
  for (const Value& operand : operands) {
    const std::string_view part = left.substr(0, left.find(','));
    left.remove_prefix(std::min(left.size(), part.size() + 1));
    const Subscripts subscripts(part);
    const int further = operand.rank() - batch_axes - subscripts.letters();
    if (further < 0 || (further > 0 && !subscripts.has_ellipsis)) {
      throw BadInput("\"{}\" must have a letter for each axis of operand {}", part,
                     equation.operands.size() + 1);
    }
    most_further = std::max(most_further, further);
    equation.operands.push_back(Joined(batch, subscripts.Expanded(further)));
    for (const int letter : subscripts.Expanded(0)) ++uses[letter];
  }

  Subscripts result(arrow == std::string::npos ? "..." : text.substr(arrow + 2));
  for (const auto& [letter, count] : uses) {
    if (arrow == std::string::npos && count == 1) result.after.push_back(letter);
  }
  for (const int letter : result.Expanded(0)) {
    if (uses.erase(letter) > 0) continue;
    throw BadInput("its result's '{:c}' is there twice, or is in no operand", letter);
  }
  equation.result = Joined(batch, result.Expanded(most_further));
  return equation;
}

Sizes SizesOf(const Equation& equation, const std::vector<Value>& operands) {
  Sizes sizes;
  for (size_t i = 0; i < operands.size(); ++i) {
    Sizes own;
    for (int axis = 0; axis < operands[i].rank(); ++axis) {
      const int label = equation.operands[i][axis];
      const int64_t size = operands[i].size(axis);
      int64_t& known = sizes.try_emplace(label, 1).first->second;
      if (own.try_emplace(label, size).first->second == size &&
          (known == size || known == 1 || size == 1)) {
        known = std::max(known, size);
        continue;
      }
      const bool is_letter = label > 0 && label < kFirstBatchLabel;
      throw BadInput("{} has the sizes {} and {}",
                     is_letter ? fmt::format("'{:c}'", label) : "an axis without a letter",
                     own[label] == size ? known : own[label], size);
    }
  }
  return sizes;
}

// A tensor, whatever its shape, as one whose axes have these labels. None of them has size 1.
struct Factor {
  Value value;
  Labels labels;
};

class Contraction {
 public:
  Contraction(Sizes sizes, Labels result) : sizes_(std::move(sizes)), result_(std::move(result)) {}

  // An axis of size 1 is dropped, after which it broadcasts as any label does that a factor lacks.
  void Add(Value operand, const Labels& labels) {
    Factor x{Cast(operand, DType::kFloat32), {}};
    for (int axis = 0; axis < operand.rank(); ++axis) {
      if (operand.size(axis) > 1) x.labels.push_back(labels[axis]);
    }
    for (const auto& entry : sizes_) {
      if (std::ranges::count(x.labels, entry.first) > 1) x = Diagonal(x, entry.first);
    }
    factors_.push_back(x);
  }

  Value Result() {
    for (size_t i = 0; i < factors_.size(); ++i) factors_[i] = Summed(factors_[i], Needed(i, i));
    while (factors_.size() > 1) {
      const auto [i, j] = CheapestPair();
      factors_[i] = Product(factors_[i], factors_[j], Needed(i, j));
      factors_.erase(factors_.begin() + static_cast<ptrdiff_t>(j));
    }
    const Factor& last = factors_[0];
    return Reshape(Grouped(last, {Among(result_, last.labels)}), ShapeOf(result_));
  }

 private:
  Shape ShapeOf(const Labels& labels) const {
    Shape shape;
    for (const int label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  // The labels of the result, and of all factors but these two.
  Labels Needed(size_t first, size_t second) const {
    Labels needed = result_;
    for (size_t i = 0; i < factors_.size(); ++i) {
      if (i != first && i != second) needed = Joined(needed, factors_[i].labels);
    }
    return needed;
  }

  std::pair<size_t, size_t> CheapestPair() const {
    std::pair<size_t, size_t> best = {0, 1};
    double least = std::numeric_limits<double>::infinity();
    for (size_t j = 1; j < factors_.size(); ++j) {
      for (size_t i = 0; i < j; ++i) {
        const Labels& a = factors_[i].labels;
        const Labels kept = Among(Joined(a, Among(factors_[j].labels, a, false)), Needed(i, j));
        double elements = 1;
        for (const int64_t size : ShapeOf(kept)) elements *= static_cast<double>(size);
        if (elements < least) best = {i, j};
        least = std::min(least, elements);
      }
    }
    return best;
  }

  // x with one axis for each group of its labels. A label that it has twice is listed twice.
  Value Grouped(const Factor& x, const std::vector<Labels>& groups) const {
    std::vector<int> order;
    Shape shape;
    Labels left = x.labels;
    for (const Labels& group : groups) {
      shape.push_back(ElementCount(ShapeOf(group)));
      for (const int label : group) {
        const auto place = std::ranges::find(left, label);
        order.push_back(static_cast<int>(place - left.begin()));
        *place = 0;
      }
    }
    if (std::ranges::is_sorted(order)) return Reshape(x.value, shape);
    return Reshape(Transpose(Reshape(x.value, ShapeOf(x.labels)), order), shape);
  }

  // The entries of x at which all axes of that label have one index.
  Factor Diagonal(const Factor& x, int label) const {
    const Labels rest = Among(x.labels, {label}, false);
    const Value rows = Grouped(x, {Among(x.labels, {label}), rest});
    const int64_t size = sizes_.at(label);
    // They are a fixed stride apart, which padding makes the first of each of `size` blocks.
    const int64_t stride = (rows.size(0) - 1) / (size - 1);
    const Value padded = Concat({rows, Fill(rows.graph(), {stride - 1, rows.size(1)}, 0)}, 0);
    return {Slice(Reshape(padded, {size, stride, -1}), 1, 0, 1), Joined({label}, rest)};
  }

  // Over each label that is not needed. Neighbouring axes are summed at once.
  Factor Summed(Factor x, const Labels& needed) const {
    const auto is_needed = [&](int label) { return Has(needed, label); };
    for (;;) {
      const auto first = std::ranges::find_if_not(x.labels, is_needed);
      if (first == x.labels.end()) return x;
      const auto end = std::find_if(first, x.labels.end(), is_needed);
      const Labels before(x.labels.begin(), first);
      const Labels after(end, x.labels.end());
      x = {Sum(Grouped(x, {before, Labels(first, end), after}), 1), Joined(before, after)};
    }
  }

  Factor Product(const Factor& a, const Factor& b, const Labels& needed) const {
    const Labels shared = Among(a.labels, b.labels);
    const Labels batch = Among(shared, needed);
    const Labels inner = Among(shared, needed, false);
    const Labels rows = Among(a.labels, shared, false);
    const Labels columns = Among(b.labels, shared, false);
    const Labels labels = Joined(batch, rows, columns);
    if (inner.empty() || (rows.empty() && columns.empty())) {
      return {
          Sum(Grouped(a, {batch, rows, {}, inner}) * Grouped(b, {batch, {}, columns, inner}), 3),
          labels};
    }
    // A product reads either operand transposed for nothing.
    const auto matrices = [&](const Factor& x, const Labels& outer, bool inner_first) {
      std::vector<Labels> groups = {inner_first ? inner : outer, inner_first ? outer : inner};
      if (!batch.empty()) groups.insert(groups.begin(), batch);
      return Grouped(x, groups);
    };
    const bool transpose_a = !Has(inner, a.labels.back());
    const bool transpose_b = Has(inner, b.labels.back());
    return {MatMul(matrices(a, rows, transpose_a), matrices(b, columns, !transpose_b),
                   {transpose_a, transpose_b}),
            labels};
  }

  Sizes sizes_;
  Labels result_;
  std::vector<Factor> factors_;
};

}  // namespace

Value Einsum(std::string_view equation, const std::vector<Value>& operands, int batch_axes) try {
  constexpr size_t kMostOperands = 64;
  if (operands.size() > kMostOperands) throw BadInput("the limit is {} operands", kMostOperands);
  const Equation parsed = Parse(std::string(equation), operands, batch_axes);
  Contraction contraction(SizesOf(parsed, operands), parsed.result);
  for (size_t i = 0; i < operands.size(); ++i) contraction.Add(operands[i], parsed.operands[i]);
  return contraction.Result();
} catch (const Error& error) {
  std::vector<std::string> shapes;
  for (const Value& operand : operands) {
    const Shape& shape = operand.shape();
    shapes.push_back(ToString({shape.begin() + std::min(batch_axes, operand.rank()), shape.end()}));
  }
  throw BadInput("the equation \"{}\" does not suit {}: {}", equation, Join(shapes), error.what());
}

}  // namespace lionet
