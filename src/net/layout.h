// Between the job's order of axes, N,C,H,W, and the order in memory, N,H,W,C.
#pragma once

#include <vector>

#include "lionet/layer.h"

namespace lionet {

// Transpose orders that move axis 1 to the end, and back.
std::vector<int> ChannelsLastOrder(int rank);
std::vector<int> ChannelsFirstOrder(int rank);

// A tensor's shape in the job's order.
Shape JobShape(const Tensor& x);

// The job's axis for `axis`, the value of `field`: from 1, the first of a sample, up to `rank` - 1.
// -1 is the last.
int SampleAxis(int axis, int rank, const char* field);

// `apply` along a job's axis of x, which it gets as the last axis of its value.
Tensor AlongAxis(const Tensor& x, int axis, const std::function<Value(Value)>& apply);

// 0, 1, ... in the one axis of `shape` that is longer than 1.
Value Count(Graph& graph, const Shape& shape);

// x [N, ...], indices [N, K] -> x with each sample's own K entries along `axis`, and zeros for an
// index outside it.
Value GatherEachOwn(Value x, int axis, Value indices);

// "3x32x32": the shape of a sample, in the job's order.
std::string SampleShape(const Tensor& x);

}  // namespace lionet
