#include "net/onnx/samples.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "job/excerpt.h"

namespace lionet::onnx {
namespace {

Shape LongAxes(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// The port's shape for samples of the `given` one. They may be flat, or differ in axes of size 1.
Shape Fitted(const Port& port, const Shape& given) {
  if (!port.shape) return given;
  Shape wanted = port.SampleShape();
  const auto fits = [](int64_t size, int64_t own) { return size == -1 || size == own; };
  if (std::ranges::equal(wanted, given, fits)) return given;
  if (const auto free = std::ranges::find(wanted, -1); std::ranges::count(wanted, -1) == 1) {
    *free = 1;
    *free = std::max<int64_t>(Product(given) / Product(wanted), 1);
  }
  const Shape axes = LongAxes(wanted);
  if (std::ranges::count(wanted, -1) == 0 && Product(wanted) == Product(given) &&
      (axes == LongAxes(given) || axes.size() < 2 || LongAxes(given).size() < 2)) {
    return wanted;
  }
  throw BadInput("its input '{}' takes samples of {}, but its source gives {}", Excerpt(port.name),
                 port.SampleText(), given.empty() ? "1" : ToString(given));
}

}  // namespace

Grouping::Grouping(const Signature& signature, int64_t samples)
    : rows(samples), batch(signature.batch.value_or(rows)), groups(CeilDiv(rows, batch)) {}

Array Grouping::AsInput(const Port& port, const Tensor& source) const {
  Array x(TypeOf(static_cast<int>(port.type)), source.value.shape(),
          Cast(source.value, DType::kFloat32));
  if (source.channels_last) x = MoveAxis(x, -1, 1);
  const Shape given = x.shape();
  Shape shape = Fitted(port, {given.begin() + 1, given.end()});
  if (padded()) {
    // Zeros might give a NaN, which would reach the gradients of the weights.
    x = Take(x, 0, Min(Iota(groups * batch), static_cast<double>(rows - 1)));
  }
  if (port.batch_axis) shape.insert(shape.begin(), batch);
  shape.insert(shape.begin(), groups);
  x = Grouped(Reshape(x, shape));
  return port.batch_axis ? MoveAxis(x, 0, *port.batch_axis) : x;
}

Tensor Grouping::AsOutput(Graph& graph, const Array& output, std::optional<int> batch_axis) const {
  Shape shape = output.shape();
  if (batch_axis == 0 && !shape.empty() && shape[0] > batch && shape[0] % batch == 0) {
    batch_axis = output.rank();  // Each sample has several rows.
  } else if (!batch_axis || *batch_axis >= output.rank() || shape[*batch_axis] != batch) {
    batch_axis = std::ranges::find(shape, batch) - shape.begin();
  }
  Array y = output;
  if (*batch_axis < output.rank()) {
    y = MoveAxis(y, *batch_axis, 0);
    shape = y.shape();
  } else if (batch == 1 || (!shape.empty() && shape[0] % batch == 0)) {
    if (batch > 1) shape[0] /= batch;
    shape.insert(shape.begin(), batch);
  } else {
    throw BadInput("its output of {} has no axis for the batch of {}",
                   shape.empty() ? "one number" : ToString(shape), batch);
  }
  y = Ungrouped(y);
  y = Broadcast(y, WithSize(y.shape(), 0, groups));
  y = Slice(Reshape(y, WithSize(shape, 0, groups * batch)), 0, 0, rows);
  const bool channels_last = y.rank() == 4 && y.stride(1) == 1;
  if (channels_last) y = MoveAxis(y, 1, -1);
  return {Dense(graph, y, y.shape()), channels_last};
}

}  // namespace lionet::onnx
