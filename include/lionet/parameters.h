// Reading and changing a job's parameters from a program.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "lionet/run.h"
#include "lionet/shape.h"

namespace lionet {

// Whole, and in a checkpoint's order: filters F,C,ky,kx; an inner product out,in.
struct ParameterValues {
  Shape shape;
  std::vector<float> values;
};
using NamedParameters = std::map<std::string, ParameterValues>;

// Those of `options.checkpoint`, else of the workspace's newest, else those that training starts
// from.
NamedParameters ReadParameters(const RunOptions& options);

// Writes those as a checkpoint, with `changes` in place of their namesakes. The step and the
// updater's state are kept. Throws on an unknown name, another shape, or a value that is not
// finite.
void WriteParameters(const RunOptions& options, const NamedParameters& changes,
                     const std::string& path);

}  // namespace lionet
