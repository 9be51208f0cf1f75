// A model may define functions of its own, which its nodes call as they do ops.
#pragma once

#include "net/onnx/onnx.pb.h"

namespace lionet::onnx {

// Puts each function's nodes in place of its calls. Throws if they never end, or grow too many.
void InlineFunctions(ModelProto& model);

}  // namespace lionet::onnx
