// The driver reads a layer's ONNX file once. Its graph then travels with the job, to every process
// and into every checkpoint, and its weights come as those of any file of `checkpoint_path` do.
#pragma once

#include <filesystem>
#include <optional>

#include "job/job.h"
#include "store/tensor_source.h"

namespace lionet {

// The job with the graph of each layer that names one. A layer keeps the graph that it has in
// `trained`. Without that, a job that lists no `checkpoint_path` starts from its ONNX files.
Job WithOnnxGraphs(const Job& job, const std::optional<JobProto>& trained = std::nullopt);

// The job with the free batch of each of its graphs fixed at 1, so that they compute each sample
// as if it were alone. Nothing if it has no such graph.
std::optional<Job> WithOnnxBatchesOfOne(const Job& job);

// The file's tensors, scanned, but for those that are constants of the job's graphs.
TensorSource OpenOnnxWeights(const Job& job, const std::filesystem::path& path);

}  // namespace lionet
