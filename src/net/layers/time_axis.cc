#include "net/layers/time_axis.h"

#include "base/fail.h"
#include "base/text.h"
#include "net/layout.h"

namespace lionet {

TimeAxis::TimeAxis(LayerContext& layer, const Tensor& source)
    : layer_(layer),
      is_unrolled_(source.value.rank() == 2 && layer.length() == 0 && layer.context() > 1),
      is_time_(is_unrolled_ || source.is_sequence),
      sequences_(is_unrolled_ ? layer.rows() : source.value.size(0)),
      length_(layer.steps()) {
  if (is_unrolled_) return;
  if (source.value.rank() != 3 || source.channels_last) {
    throw BadInput(
        "it needs a sequence, but its source gives samples of {} at {}; read a kText, or make "
        "samples "
        "of length x width with kReshape and kTranspose, or set the net's `unroll_len`",
        SampleShape(source), Counted(layer.steps(), "time step"));
  }
  length_ = source.value.size(1);
}

Value TimeAxis::Positions(int64_t limit) const {
  return is_time_ ? layer_.Positions(limit) : Count(layer_.graph(), {length_});
}

Value TimeAxis::Marks(int index) const {
  const Shape shape = {sequences_, length_};
  if (layer_.source_count() != 2 || Flatten(layer_.Source(1)).value.shape() != shape) {
    throw BadInput("its second source must be the input, with an index for each of its {}",
                   Counted(length_, "token"));
  }
  const Value indices = Reshape(layer_.Source(1).value, {sequences_, length_, 1});
  return StopGradient(Equal(indices, static_cast<float>(index)));
}

Value TimeAxis::Parts(Value x, int64_t size) const {
  return Reshape(x, is_unrolled_ ? Shape{length_, sequences_, -1, size}
                                 : Shape{sequences_, length_, -1, size});
}

Value TimeAxis::BatchFirst(Value parts) const {
  return is_unrolled_ ? Transpose(parts, {1, 0, 2, 3}) : parts;
}

Tensor TimeAxis::Output(Value y) const {
  if (is_unrolled_) return {Reshape(Transpose(y, {1, 0, 2, 3}), {length_ * sequences_, -1})};
  return {.value = Reshape(y, {sequences_, length_, -1}), .is_sequence = is_time_};
}

}  // namespace lionet
