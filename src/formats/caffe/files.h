// Reading Caffe's files: nets and solvers as text, weights and means as binary protobuf.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/caffe/caffe.pb.h"
#include "store/checkpoint.h"

namespace lionet {

struct CaffeLayer {
  caffe::Layer conf;
  std::string place;  // "lenet.prototxt:12: layer 'conv1'"
};

// Inputs and layers in the forms of 2014 are brought into today's.
struct CaffeNet {
  std::string path;
  std::vector<CaffeLayer> layers;
};

// Throws, with the line, on a type of layer or a field that cannot be imported.
CaffeNet ReadCaffeNet(const std::string& path);
caffe::Solver ReadCaffeSolver(const std::string& path);

// The blobs of each layer that has any.
using CaffeWeights = std::map<std::string, std::vector<StoredTensor>>;
CaffeWeights ReadCaffeWeights(const std::string& path);

// [C, H, W].
StoredTensor ReadCaffeMean(const std::string& path);

}  // namespace lionet
