// Looking at what a layer of a test's net computes.
#pragma once

#include <string>
#include <vector>

#include "net/net_runner.h"

namespace lionet {

// A layer that reports each value of `source`, in the job's order, as the metric "probe". It has a
// parameter and an objective of its own, so that any net with one can be run as a training net.
std::string Probe(const std::string& source, const std::string& settings = "");

// The values that the probe of a net of these layers sees in its first batch.
std::vector<float> Probed(const std::string& layers, const NetRunnerOptions& options = {});

// Gives each parameter uniform values in [-1, 1).
void Randomize(NetRunner& net);

// y = x W^T in doubles, for one row x and W [outputs, x.size()].
std::vector<double> Times(const std::vector<double>& x, const std::vector<float>& w);

void ExpectNear(const std::vector<float>& actual, const std::vector<double>& expected);

}  // namespace lionet
