// A layer that looks along time sees its source as [N, T, ...], however the net holds it: as a
// sequence, as other samples of length x width, or as the time steps of `unroll_len`.
#pragma once

#include "lionet/layer.h"

namespace lionet {

class TimeAxis {
 public:
  // Throws unless `source` is one of the three.
  TimeAxis(LayerContext& layer, const Tensor& source);

  int64_t sequences() const { return sequences_; }
  // The T of this run, and that which the job gives the layer.
  int64_t length() const { return length_; }
  int64_t context() const { return is_time_ ? layer_.context() : length_; }
  bool is_unrolled() const { return is_unrolled_; }
  // Whether the axis is the net's own time, along which text is generated. A split by feature then
  // cuts the width.
  bool is_time() const { return is_time_; }
  bool generating() const { return is_time_ && layer_.generating(); }

  // [T]: each token's place, which stays below `limit`.
  Value Positions(int64_t limit) const;
  // [N, T, 1]: 1 where the layer's second source, which has the tokens' indices, has this one.
  Value Marks(int index) const;
  // A source's rows, with each cut into parts of `size`: [N, T, parts, size]. Time steps stay
  // [T, N, parts, size] until BatchFirst, so that Attention can read any slice of them in place.
  Value Parts(Value x, int64_t size) const;
  Value BatchFirst(Value parts) const;
  // [N, T, parts, size], laid out as the source was.
  Tensor Output(Value y) const;

 private:
  LayerContext& layer_;
  bool is_unrolled_;
  bool is_time_;
  int64_t sequences_;
  int64_t length_;
};

}  // namespace lionet
