// Caffe's weights and mean, fitted to the job that its net became.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "formats/caffe/net.h"
#include "net/parameters.h"

namespace lionet {

// The table's parameters from the .caffemodel at `path`. As in Caffe, layers are matched by name,
// and one that the file lacks starts afresh, with a note. Throws if a blob does not fit.
Checkpoint FitWeights(const std::string& path, const std::string& net_path,
                      const ImportedNet& imported, const ParameterTable& table,
                      std::set<std::string>& notes);

// The middle of each channel, as Caffe takes it outside training. Under `bgr`, in RGB order.
std::vector<float> FitMean(const StoredTensor& mean, const Shape& shape, bool bgr);

}  // namespace lionet
