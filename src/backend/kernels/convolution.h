// What makes a convolution a matrix product.
#pragma once

#include <algorithm>
#include <optional>
#include <variant>

#include "backend/kernels/planner.h"

namespace lionet::kernels {

// The settings of a convolution or of one of its gradients; null for any other op.
inline const op::Conv* ConvolutionOf(const Op& op) {
  if (const auto* grad = std::get_if<op::ConvGradInput>(&op)) return &grad->conv;
  if (const auto* grad = std::get_if<op::ConvGradWeight>(&op)) return &grad->conv;
  return std::get_if<op::Conv>(&op);
}

// The MatMul that does the same on the same memory: the op itself, or that of a convolution in
// which each pixel reads only the pixel at its own place, in any of its three directions.
std::optional<Signature> ProductOf(const Signature& signature);

// A kernel whose `files` follow window.cl. x and y are the shapes of the forward op.
Source WindowSource(std::string_view entry, std::vector<std::string_view> files,
                    const Window& window, const Shape& x, const Shape& y);

// Of images x -> patches [the pixels of y, pitch]. A row has what the window sees from one pixel,
// in the order of a filter's weights, and then zeros.
Plan PlanUnfold(const Window& window, const TensorType& x, const Shape& y, int64_t pitch,
                uint64_t alignment, const DeviceLimits& limits);

}  // namespace lionet::kernels
