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

}  // namespace lionet
