// Gathers an evaluation's passes into a Tally, and merges the workers' tallies.
//
// Counts and lists merge in any order. Sums round, so they go up one fixed binary tree over the
// batches' numbers, as gradients do. The figures then have the same bits on any number of workers,
// and so has every decision that they lead to.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "metrics/tally.pb.h"
#include "net/net.h"

namespace lionet {

// With more labels there is no auc, which needs every score, and a sample does not list its own.
inline constexpr int64_t kMostListedColumns = 256;

// One run of a net on one worker, as the host has read it back.
struct EvaluatedPass {
  const Net& net;
  int worker = 0;  // Whose part of the net it was.
  int64_t batch = 0;
  std::vector<int64_t> real_rows;  // For each of the net's micro-batches; 0 for another worker's.
  std::span<const float> metrics;  // The blocks kMetrics, of this run alone, and kRows.
  std::span<const float> rows;
  // The record in a row of a micro-batch. Without it, the tally lists no samples.
  std::function<int64_t(int micro_batch, int64_t row)> record_at{};
};

// Adds each term's sum and weight in a block of kMetrics, which covers `samples` samples.
void AddTermSums(const Net& net, std::span<const float> metrics, int64_t samples,
                 std::span<double> sums);

class Tallier {
 public:
  // Passes come in the order of their batches.
  void Add(const EvaluatedPass& pass);
  tally::Tally Finish() &&;

 private:
  void CloseBatch();

  tally::Tally tally_;
  tally::Sums batch_;
};

// The result has one entry of `sums`. It throws unless every part is a tally of that net.
tally::Tally Merge(const Net& net, std::vector<tally::Tally> parts);

}  // namespace lionet
