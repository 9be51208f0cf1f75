// An .onnx file as a net: its graph, and which of its initialisers are weights. The graph is read
// into memory, and the floating-point initialisers stay in their files.
#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "net/onnx/model.h"
#include "store/tensor_source.h"

namespace lionet {

// By its ending, or else by its first bytes.
bool IsOnnxFile(const std::filesystem::path& path);

class OnnxFile {
 public:
  // Throws, naming the file, if it is damaged.
  explicit OnnxFile(const std::filesystem::path& path);

  // With its functions inlined, and without the data of `tensors`.
  const onnx::ModelProto& model() const { return model_; }
  // A scalar has the shape 1.
  const FileTensors& tensors() const { return tensors_; }

  // Those of `tensors` that a net would learn, as far as the file tells: not its masks, tables of
  // sines and other constants.
  std::set<std::string> Weights() const;
  // The model as a job's facts hold it: the graph, with the data of all but `parameters`.
  onnx::ModelProto WithConstants(const std::set<std::string>& parameters) const;

 private:
  std::filesystem::path path_;
  onnx::ModelProto model_;
  FileTensors tensors_;
};

}  // namespace lionet
