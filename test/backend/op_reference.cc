#include "backend/op_reference.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "backend/op_reference_attention.h"
#include "backend/op_reference_operators.h"
#include "backend/op_reference_solve.h"
#include "lionet/random.h"

namespace lionet {
namespace {

using Values = std::vector<Estimate>;
using Outputs = std::vector<Values>;

Shape Coordinates(int64_t index, const Shape& shape) {
  Shape at(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) at[axis] = index % shape[axis];
  return at;
}

// An axis of size 1 is broadcast.
int64_t IndexOf(const Shape& at, const Shape& shape) {
  int64_t index = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    index = index * shape[axis] + (shape[axis] == 1 ? 0 : at[axis]);
  }
  return index;
}

Values Totals(const std::vector<Total>& totals) {
  Values values(totals.size());
  std::ranges::transform(totals, values.begin(), &Total::Get);
  return values;
}

// A tap of a window, and the place in x [N, S...] on which it lies.
struct Cell {
  int64_t tap;
  int64_t place;
};

// For each place in y [N, O...], the cells of its window that are not padding.
std::vector<std::vector<Cell>> Windows(const Window& window, Shape x, Shape y) {
  x.pop_back();
  y.pop_back();
  std::vector<std::vector<Cell>> windows(ElementCount(y));
  for (int64_t tap = 0; tap < ElementCount(window.size); ++tap) {
    const Shape k = Coordinates(tap, window.size);
    for (int64_t output = 0; output < std::ssize(windows); ++output) {
      Shape at = Coordinates(output, y);
      bool real = true;
      for (size_t i = 0; i < k.size(); ++i) {
        at[i + 1] = at[i + 1] * window.stride[i] - window.pad[i] + k[i] * window.dilation[i];
        real = real && at[i + 1] >= 0 && at[i + 1] < x[i + 1];
      }
      if (real) windows[output].push_back({tap, IndexOf(at, x)});
    }
  }
  return windows;
}

// Calls term(i, j, k) for each y[k] += x[i] w[j] of a convolution. Its gradients have the same
// terms.
template <typename Term>
void ForEachTerm(const op::Conv& conv, const Shape& x, const Shape& y, const Term& term) {
  const auto windows = Windows(conv.window, x, y);
  const int64_t taps = ElementCount(conv.window.size);
  const int64_t depth = x.back() / conv.groups;
  for (int64_t k = 0; k < ElementCount(y); ++k) {
    const int64_t filter = k % y.back();
    const int64_t group = filter / (y.back() / conv.groups);
    for (const Cell& cell : windows[k / y.back()]) {
      for (int64_t c = 0; c < depth; ++c) {
        term(cell.place * x.back() + group * depth + c, (filter * taps + cell.tap) * depth + c, k);
      }
    }
  }
}

Estimate Divisor(const op::Pool& pool, const std::vector<Cell>& cells) {
  const bool padding = pool.mode == PoolMode::kAverageWithPadding;
  return {static_cast<double>(padding ? ElementCount(pool.window.size) : std::ssize(cells))};
}

class Evaluator {
 public:
  Evaluator(const std::vector<HostTensor>& inputs, const Shape& output, Precision precision)
      : in_(inputs),
        shape_(output),
        size_(ElementCount(output)),
        // TF32 may cut each of the two operands to 10 bits after the point.
        product_error_(precision == Precision::kTf32 ? 2 * 0x1p-10 : kRounding) {}

  Outputs operator()(const op::Map& map) const {
    const Expression& expression = map.expression;
    Outputs outputs(expression.results.size());
    for (int64_t i = 0; i < ElementCount(map.shape); ++i) {
      Values values;
      for (const Instruction& step : expression.code)
        values.push_back(Execute(map, step, values, i));
      for (size_t k = 0; k < outputs.size(); ++k)
        outputs[k].push_back(values[expression.results[k]]);
    }
    for (size_t k = map.stored(); k < outputs.size(); ++k) {
      std::vector<Total> sums(map.columns);
      for (size_t i = 0; i < outputs[k].size(); ++i) sums[i % sums.size()].Add(outputs[k][i]);
      outputs[k] = Totals(sums);
    }
    return outputs;
  }

  Outputs operator()(const op::Sum& /*sum*/) const {
    const Shape& x = in_[0].type.shape;
    std::vector<Total> y(size_);
    for (int64_t i = 0; i < Count(0); ++i) y[i / (x[1] * x[2]) * x[2] + i % x[2]].Add(In(0, i));
    return {Totals(y)};
  }

  Outputs operator()(const op::Transpose& transpose) const {
    return Each([&](const Shape& at) {
      Shape from(at.size());
      for (size_t axis = 0; axis < at.size(); ++axis) from[transpose.order[axis]] = at[axis];
      return At(0, from);
    });
  }

  Outputs operator()(const op::Slice& slice) const {
    return Each([&](const Shape& at) { return At(0, {at[0], slice.start + at[1], at[2]}); });
  }

  Outputs operator()(const op::Concat& /*concat*/) const {
    return Each([&](Shape at) {
      size_t piece = 0;
      for (; at[1] >= in_[piece].type.shape[1]; ++piece) at[1] -= in_[piece].type.shape[1];
      return At(piece, at);
    });
  }

  Outputs operator()(const op::Gather& /*gather*/) const {
    return Each([&](const Shape& at) {
      const int64_t row = Whole(1, at[0]);
      return row >= 0 && row < in_[0].type.shape[0] ? At(0, {row, at[1]}) : Estimate{};
    });
  }

  Outputs operator()(const op::GatherGrad& /*grad*/) const {
    return Each([&](const Shape& at) {
      Total total;
      for (int64_t n = 0; n < Count(1); ++n) {
        if (Whole(1, n) == at[0]) total.Add(At(0, {n, at[1]}));
      }
      return total.Get();
    });
  }

  Outputs operator()(const op::Crop& crop) const {
    return Each([&](const Shape& at) {
      const int64_t cut = at[0] * 3;
      const int64_t column = Whole(1, cut + 2) != 0 ? crop.width - 1 - at[2] : at[2];
      return At(0, {at[0], at[3], Whole(1, cut) + at[1], Whole(1, cut + 1) + column});
    });
  }

  Outputs operator()(const op::Resample& /*resample*/) const {
    return Each([&](const Shape& at) {
      Total total;
      for (int64_t tap = 0; tap < in_[2].type.shape[1]; ++tap) {
        const Estimate weight = At(2, {at[1], tap});
        if (weight.value != 0) total.Add(weight * At(0, {at[0], Whole(1, at[1]) + tap, at[2]}));
      }
      return total.Get();
    });
  }

  Outputs operator()(const op::MatMul& product) const {
    const int64_t rows = shape_[shape_.size() - 2];
    const int64_t columns = shape_.back();
    const int64_t depth = Count(0) / (size_ / columns);
    return Each([&](const Shape& at) {
      const int64_t batch = at.size() == 3 ? at[0] : 0;
      const int64_t m = at[at.size() - 2];
      const int64_t n = at.back();
      Total total;
      for (int64_t k = 0; k < depth; ++k) {
        total.Add(Product(
            batch * rows * depth + (product.transpose_a ? k * rows + m : m * depth + k),
            batch * depth * columns + (product.transpose_b ? n * depth + k : k * columns + n)));
      }
      if (in_.size() == 3) total.Add(In(2, ((batch * rows + m) * columns + n) % Count(2)));
      return total.Get();
    });
  }

  Outputs operator()(const op::Conv& conv) const {
    std::vector<Total> y(size_);
    ForEachTerm(conv, in_[0].type.shape, shape_,
                [&](int64_t i, int64_t j, int64_t k) { y[k].Add(Product(i, j)); });
    for (int64_t k = 0; k < size_ && in_.size() == 3; ++k) y[k].Add(In(2, k % shape_.back()));
    return {Totals(y)};
  }

  Outputs operator()(const op::ConvGradInput& grad) const {
    std::vector<Total> dx(size_);
    ForEachTerm(grad.conv, shape_, in_[0].type.shape,
                [&](int64_t i, int64_t j, int64_t k) { dx[i].Add(Product(k, j)); });
    return {Totals(dx)};
  }

  Outputs operator()(const op::ConvGradWeight& grad) const {
    std::vector<Total> dw(size_);
    ForEachTerm(grad.conv, in_[1].type.shape, in_[0].type.shape,
                [&](int64_t i, int64_t j, int64_t k) { dw[j].Add(Product(k, i)); });
    return {Totals(dw)};
  }

  Outputs operator()(const op::Pool& pool) const {
    const int64_t channels = shape_.back();
    Values y;
    Values taps;
    for (const std::vector<Cell>& cells : Windows(pool.window, in_[0].type.shape, shape_)) {
      for (int64_t c = 0; c < channels; ++c) {
        const auto x = [&](const Cell& cell) { return in_[0].values[cell.place * channels + c]; };
        if (pool.mode == PoolMode::kMax || pool.mode == PoolMode::kMaxAllTies) {
          const Cell& first = *std::ranges::max_element(cells, {}, x);
          y.push_back({x(first)});
          taps.push_back({static_cast<double>(first.tap)});
        } else {
          Total total;
          for (const Cell& cell : cells) total.Add({x(cell)});
          y.push_back(total.Get() / Divisor(pool, cells));
        }
      }
    }
    return pool.mode == PoolMode::kMax ? Outputs{y, taps} : Outputs{y};
  }

  Outputs operator()(const op::PoolGrad& grad) const {
    const auto windows = Windows(grad.pool.window, shape_, in_[0].type.shape);
    const int64_t channels = shape_.back();
    std::vector<Total> dx(size_);
    for (int64_t k = 0; k < Count(0); ++k) {
      for (const Cell& cell : windows[k / channels]) {
        const int64_t i = cell.place * channels + k % channels;
        if (grad.pool.mode == PoolMode::kMax) {
          if (Whole(1, k) == cell.tap) dx[i].Add(In(0, k));
        } else if (grad.pool.mode == PoolMode::kMaxAllTies) {
          if (In(1, i).value == In(2, k).value) dx[i].Add(In(0, k));
        } else {
          dx[i].Add(In(0, k) / Divisor(grad.pool, windows[k / channels]));
        }
      }
    }
    return {Totals(dx)};
  }

  Outputs operator()(const op::Lrn& lrn) const {
    return Each([&](const Shape& at) { return At(0, at) * Pow(LrnBase(lrn, 0, at), -lrn.beta); });
  }

  // dx = dy base^-beta - 2 alpha beta / size * x * (sum over the window of dy x base^(-beta - 1))
  Outputs operator()(const op::LrnGrad& grad) const {
    const op::Lrn& lrn = grad.lrn;
    const double beta = lrn.beta;
    const Estimate factor = Rounded(2 * beta * lrn.alpha / static_cast<double>(lrn.size), 0);
    return Each([&](const Shape& at) {
      const Estimate around = LrnSum(lrn, at, [&](const Shape& near) {
        return At(0, near) * At(1, near) * Pow(LrnBase(lrn, 1, near), -beta - 1);
      });
      return At(0, at) * Pow(LrnBase(lrn, 1, at), -beta) - factor * At(1, at) * around;
    });
  }

  Outputs operator()(const op::Moments& moments) const {
    Outputs outputs(3);
    for (int64_t c = 0; c < shape_[1]; ++c) {
      const Estimate mean = Column(c, [&](int64_t i) { return In(0, i); }).Mean();
      const Estimate variance =
          Column(c, [&](int64_t i) { return (In(0, i) - mean) * (In(0, i) - mean); }).Mean();
      outputs[0].push_back(mean);
      outputs[1].push_back(variance);
      outputs[2].push_back(Pow(variance + Estimate{moments.epsilon}, -0.5));
    }
    return outputs;
  }

  Outputs operator()(const op::Solve& solve) const { return {Solutions(solve, in_[0], in_[1])}; }

  Outputs operator()(const op::Rotate& rotate) const {
    const int64_t half = shape_[3] / 2;
    return Each([&](const Shape& at) {
      const Shape angle = {at[1], at[3] % half};
      const Estimate own = At(0, at) * At(1, angle);
      const Estimate other =
          At(0, {at[0], at[1], at[2], (at[3] + half) % shape_[3]}) * At(2, angle);
      return (at[3] < half) != rotate.backwards ? own - other : own + other;
    });
  }

  Outputs operator()(const op::LayerNorm& norm) const {
    Outputs outputs(3);
    for (int64_t row = 0; row < shape_[0]; ++row) {
      const Estimate mean =
          norm.centers ? Row(row, [&](int64_t i) { return In(0, i); }).Mean() : Estimate{0};
      const Estimate variance =
          Row(row, [&](int64_t i) { return (In(0, i) - mean) * (In(0, i) - mean); }).Mean();
      const Estimate gain = Pow(variance + Estimate{norm.epsilon}, -0.5);
      for (int64_t c = 0; c < shape_[1]; ++c) {
        outputs[0].push_back((At(0, {row, c}) - mean) * gain * In(1, c) + In(2, c));
      }
      outputs[1].push_back(mean);
      outputs[2].push_back(gain);
    }
    return outputs;
  }

  Outputs operator()(const op::LayerNormGrad& /*grad*/) const {
    const int64_t width = Count(2);
    const auto z = [&](int64_t i) {
      return (In(1, i) - Rounded(In(3, i / width).value, 0)) * In(4, i / width);
    };
    const auto g = [&](int64_t i) { return In(0, i) * In(2, i % width); };
    Outputs outputs(2);
    for (int64_t row = 0; row < shape_[0]; ++row) {
      outputs[0].push_back(Row(row, g).Mean());
      outputs[1].push_back(Row(row, [&](int64_t i) { return g(i) * z(i); }).Mean());
    }
    return outputs;
  }

  Outputs operator()(const op::Attention& attention) const {
    return AttentionReference(attention, in_, 0, product_error_).Forward();
  }

  Outputs operator()(const op::AttentionGrad& grad) const {
    return AttentionReference(grad.attention, in_, 3, product_error_).Backward();
  }

  Outputs operator()(const op::Softmax& /*softmax*/) const {
    Values p;
    for (int64_t row = 0; row < shape_[0]; ++row) {
      const auto [peak, total] = PeakAndTotal(row);
      for (int64_t c = 0; c < shape_[1]; ++c) p.push_back(Exp(At(0, {row, c}) - peak) / total);
    }
    return {p};
  }

  Outputs operator()(const op::SoftmaxLoss& loss) const {
    Outputs outputs(3);
    const Estimate smoothing = {loss.smoothing};
    for (int64_t row = 0; row < size_; ++row) {
      const std::pair<Estimate, Estimate> sums = PeakAndTotal(row);
      const auto x = [&](int64_t i) { return In(0, i) - sums.first; };
      const Estimate own = x(row * in_[0].type.shape[1] + Whole(1, row));
      const Estimate spread = loss.smoothing > 0 ? smoothing * Row(row, x).Mean() : Estimate{};
      outputs[0].push_back(Log(sums.second) - (Estimate{1} - smoothing) * own - spread);
      outputs[1].push_back(sums.first);
      outputs[2].push_back(sums.second);
    }
    return outputs;
  }

  Outputs operator()(const op::LabelRank& /*rank*/) const {
    return Each([&](const Shape& at) {
      const Shape order = Ranking(at[0]);
      return Estimate{
          static_cast<double>(std::ranges::find(order, Whole(1, at[0])) - order.begin())};
    });
  }

  Outputs operator()(const op::TopK& /*top*/) const {
    return Each(
        [&](const Shape& at) { return Estimate{static_cast<double>(Ranking(at[0])[at[1]])}; });
  }

  // The cases hold only numbers that their type has.
  Outputs operator()(const op::Widen& /*widen*/) const {
    return Each([&](const Shape& at) { return At(0, at); });
  }

 private:
  int64_t Count(size_t input) const { return std::ssize(in_[input].values); }
  Estimate In(size_t input, int64_t i) const { return {in_[input].values[i]}; }
  int64_t Whole(size_t input, int64_t i) const { return static_cast<int64_t>(In(input, i).value); }
  Estimate At(size_t input, const Shape& at) const {
    return In(input, Count(input) == 1 ? 0 : IndexOf(at, in_[input].type.shape));
  }
  Estimate Product(int64_t i, int64_t j) const {
    const double product = in_[0].values[i] * in_[1].values[j];
    return {product, product_error_ * std::abs(product)};
  }

  // One output, from a function of an element's coordinates.
  Outputs Each(const std::function<Estimate(const Shape&)>& element) const {
    Values y(size_);
    for (int64_t i = 0; i < size_; ++i) y[i] = element(Coordinates(i, shape_));
    return {y};
  }

  Estimate Execute(const op::Map& map, const Instruction& step, const Values& earlier,
                   int64_t i) const {
    const Expression& expression = map.expression;
    const Shape at = Coordinates(i, map.shape);
    if (step.op == Operator::kLoad && map.slices.contains(step.index)) {
      const op::Slice& slice = map.slices.at(step.index);
      const Shape& x = in_[step.index].type.shape;
      const Shape part = Coordinates(i, {x[0], slice.size, x[2]});
      return At(step.index, {part[0], slice.start + part[1], part[2]});
    }
    if (step.op == Operator::kLoad) return {static_cast<float>(At(step.index, at).value)};
    if (step.op == Operator::kConstant) return {step.constant};
    if (step.op == Operator::kUniform) return {Uniform(expression.draws[step.index], at)};
    std::array<Estimate, 3> operands;
    for (int i = 0; i < Arity(step.op); ++i) operands.at(i) = earlier[step.operands.at(i)];
    return Apply(step.op, operands[0], operands[1], operands[2]);
  }

  float Uniform(const Draw& draw, const Shape& at) const {
    const auto word = [&](int i) { return static_cast<uint32_t>(Whole(draw.counter, i)); };
    const auto sample = static_cast<uint32_t>(at[draw.sample_axis] + word(2) + draw.sample_offset);
    const auto element = static_cast<uint32_t>(std::inner_product(
        at.begin(), at.end(), draw.element_strides.begin(), int64_t{draw.element_offset}));
    return UnitInterval(
        Threefry((uint64_t{word(1)} << 32 | word(0)) ^ draw.stream, element, sample)[0]);
  }

  Estimate LrnSum(const op::Lrn& lrn, const Shape& at,
                  const std::function<Estimate(const Shape&)>& term) const {
    Total total;
    for (int64_t c = at[1] - lrn.size / 2; c <= at[1] + lrn.size / 2; ++c) {
      if (c >= 0 && c < shape_[1]) total.Add(term({at[0], c}));
    }
    return total.Get();
  }

  Estimate LrnBase(const op::Lrn& lrn, size_t x, const Shape& at) const {
    const Estimate squares =
        LrnSum(lrn, at, [&](const Shape& near) { return At(x, near) * At(x, near); });
    return Estimate{lrn.k} + Rounded(lrn.alpha / static_cast<double>(lrn.size), 0) * squares;
  }

  Total Column(int64_t column, const std::function<Estimate(int64_t)>& term) const {
    Total total;
    for (int64_t i = column; i < Count(0); i += shape_[1]) total.Add(term(i));
    return total;
  }

  // Over a row of the first input.
  Total Row(int64_t row, const std::function<Estimate(int64_t)>& term) const {
    const int64_t width = in_[0].type.shape[1];
    Total total;
    for (int64_t i = row * width; i < (row + 1) * width; ++i) total.Add(term(i));
    return total;
  }

  std::pair<Estimate, Estimate> PeakAndTotal(int64_t row) const {
    const int64_t classes = in_[0].type.shape[1];
    const auto scores = in_[0].values.begin() + row * classes;
    const Estimate peak = {*std::max_element(scores, scores + classes)};
    return {peak, Row(row, [&](int64_t i) { return Exp(In(0, i) - peak); }).Get()};
  }

  // A row's classes, best first.
  Shape Ranking(int64_t row) const {
    Shape order(in_[0].type.shape[1]);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, std::greater(), [&](int64_t c) {
      return std::pair(In(0, row * std::ssize(order) + c).value, c);
    });
    return order;
  }

  const std::vector<HostTensor>& in_;
  Shape shape_;  // Of the first output.
  int64_t size_;
  double product_error_;
};

}  // namespace

Outputs Reference(const Op& op, const std::vector<HostTensor>& inputs, Precision precision) {
  std::vector<TensorType> types(inputs.size());
  std::ranges::transform(inputs, types.begin(), &HostTensor::type);
  return std::visit(Evaluator(inputs, OutputTypes(op, types)[0].shape, precision), op);
}

}  // namespace lionet
