// From Caffe's net and solver to a job that computes the same.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/caffe/files.h"
#include "lionet/job.pb.h"

namespace lionet {

// What a net's file does not say of its data.
struct CaffeData {
  struct Files {
    std::optional<std::string> path;
    std::optional<std::string> labels;
  };
  Files train;
  Files test;
  Shape shape;            // Of a record; empty if unknown.
  std::string mean_file;  // As the job is to name it; empty for none.
  bool bgr = false;       // The records are RGB, and the net takes BGR.
  int accumulated = 1;    // Caffe's batches in one step.
};

// Where a parameter's values are in a .caffemodel.
struct WeightSource {
  std::string layer;
  int blob = 0;
  // A BatchNorm's statistics are sums, and its third blob is what they are to be divided by.
  bool is_sum = false;
  // For what Caffe's layer lacks and Lionet's has: this value, in the blob's shape.
  std::optional<float> fill = std::nullopt;
};

struct ImportedNet {
  NetProto net;
  std::string input;                            // The first layer that gives the net its records.
  bool trains = false;                          // Whether it has a loss.
  std::map<std::string, WeightSource> weights;  // By parameter.
  std::set<std::string> notes;                  // Where the job departs from Caffe.
  std::set<std::string> frozen_norms;           // Those that train with their running averages.
};

// A net without a loss is taken as Caffe deploys it: in its test phase alone.
ImportedNet ImportNet(const CaffeNet& train, const CaffeNet& test, const CaffeData& data);

// The transform of an input layer, wherever the file has it.
caffe::Transform TransformOf(const caffe::Layer& layer);

// All of a job but its net. Throws, naming `path`, on what Lionet cannot do.
JobProto ImportSolver(const caffe::Solver& solver, const std::string& path,
                      std::set<std::string>& notes);

}  // namespace lionet
