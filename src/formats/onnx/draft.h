// The job that `lionet import` is writing for an .onnx file. Its net is built as its text grows, to
// learn the shapes of the graph's tensors, and so that no job is written that cannot run.
#pragma once

#include <set>
#include <string>

#include "formats/onnx/import.h"
#include "store/onnx_file.h"

namespace lionet::onnx {

class Draft {
 public:
  explicit Draft(const OnnxImportOptions& options);

  const OnnxImportOptions& options() const { return options_; }
  const OnnxFile& file() const { return file_; }
  // With the sizes of --shape.
  const Signature& signature() const { return signature_; }
  Names InputNames() const;
  // The name of the ONNX layer.
  const std::string& net() const { return net_; }

  // `name`, or one like it that no layer has yet.
  std::string Unused(std::string name);
  // `settings` is further text for its `onnx_conf`.
  std::string NetLayer(const Names& sources, const std::string& settings = "") const;
  std::string JobWith(const std::string& layers, const std::string& settings = "") const;
  // Builds the job's net, and returns the shape of one sample of the ONNX layer's output.
  Shape Build(const std::string& job);

  // A line for the user, once the job is written.
  void Note(std::string line) { notes_.push_back(std::move(line)); }
  // Prints the parameters of the net that was built last, and the notes.
  void Report() const;

 private:
  void GiveShape(const Shape& shape);

  const OnnxImportOptions& options_;
  const OnnxFile file_;
  Signature signature_;
  std::set<std::string> taken_;  // The names of the job's layers.
  std::string net_;
  int64_t weights_ = 0;
  Names parameters_;
  Names notes_;
};

// A record has at least one axis.
void SetShape(const Shape& shape, StoreProto& store);

// The text of the job, without --data and with it.
std::string PredictingJob(Draft& draft);
std::string TrainingJob(Draft& draft);

}  // namespace lionet::onnx
