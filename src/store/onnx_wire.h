// The bytes of an .onnx file and of its external data. No length in the file is trusted, and no
// path in it may leave the model's folder.
#pragma once

#include <filesystem>

#include "net/onnx/model.h"
#include "store/tensor_source.h"

namespace lionet {

// The floating-point initialisers stay in their files: `model` gets them without their data, and
// `tensors` gets their places. A scalar has the shape 1 there.
void ReadOnnxWire(const std::filesystem::path& path, onnx::ModelProto& model, FileTensors& tensors);

}  // namespace lionet
