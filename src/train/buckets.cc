#include "train/buckets.h"

#include <algorithm>
#include <functional>

#include "base/arithmetic.h"
#include "comm/endpoint.h"
#include "train/exchange/exchange.h"
#include "train/training_plan.h"
#include "train/weight_layout.h"

namespace lionet {
namespace {

// A worker has a few units in memory at once, and waits for its peers once for each.
constexpr int64_t kFewestUnits = 8;
constexpr int64_t kUnitFloats = int64_t{1} << 25;
// Each bucket costs messages and launches, so a large model has large ones.
constexpr int64_t kWantedBuckets = 64;
constexpr int64_t kLargestBucketFloats = int64_t{1} << 23;

std::vector<Range> CutUnits(const TrainingPlan& plan, ParameterGroup group, int64_t size) {
  const int64_t least = std::min(CeilDiv(size, kFewestUnits), kUnitFloats);
  std::vector<Range> units = {{0, size}};
  for (const ShardIndex::Entry& entry : plan.shards().Within(group, {0, size})) {
    if (entry.floats.first - units.back().first < least) continue;
    units.back().end = entry.floats.first;
    units.push_back({entry.floats.first, size});
  }
  return units;
}

// Under a clipped norm the cuts are part of the arithmetic, so there they follow from the
// parameters alone. Otherwise every server is to have a bucket.
int64_t BucketFloats(const TrainingPlan& plan, int64_t size) {
  const bool clips = plan.rule() && plan.rule()->clips_norm();
  const int64_t fewest = clips ? kFewestUnits : plan.topology().servers();
  return std::min(CeilDiv(size, fewest),
                  std::clamp(size / kWantedBuckets, kFrameFloats, kLargestBucketFloats));
}

// Nearly equal parts, as far as the updater lets a parameter be cut.
std::vector<Range> CutBuckets(const TrainingPlan& plan, ParameterGroup group, Range unit,
                              int64_t most) {
  const std::optional<UpdateRule>& rule = plan.rule();
  const int64_t grains = unit.size() / group.Grain();
  const int64_t count = std::min(CeilDiv(unit.size(), most), grains);
  std::vector<Range> buckets;
  for (int64_t i = 0, first = unit.first; i < count; ++i) {
    int64_t end = unit.first + Part(grains, count, i).end * group.Grain();
    if (rule && !group.frozen) end = rule->NearestCut(plan.shards(), group.holder, end);
    if (end > first) buckets.push_back({std::exchange(first, end), end});
  }
  return buckets;
}

// The largest first, each to the server that has least so far. The equal buckets of a unit so go to
// servers in turn, and all servers' links carry a large layer together.
void AssignServers(std::span<Bucket> buckets, const TrainingPlan& plan) {
  std::vector<std::reference_wrapper<Bucket>> by_size(buckets.begin(), buckets.end());
  std::ranges::stable_sort(by_size, std::greater(),
                           [](const Bucket& bucket) { return bucket.floats.size(); });
  std::vector<int64_t> loads(plan.topology().servers_per_group());
  std::vector<int> counts(loads.size());
  for (Bucket& bucket : by_size) {
    bucket.server = static_cast<int>(std::ranges::min_element(loads) - loads.begin());
    bucket.master = counts[bucket.server]++ % plan.topology().server_groups;
    loads[bucket.server] += bucket.floats.size();
  }
}

}  // namespace

Buckets::Buckets(const TrainingPlan& plan) {
  const bool sharded = plan.exchange().shards_parameters();
  const bool clips = plan.rule() && plan.rule()->clips_norm();
  const bool sums_squares = plan.rule() && (clips || sharded || plan.scales_loss());
  const WeightLayout& layout = plan.weight_layout();
  for (const auto& [group, size] : plan.table().block_sizes()) {
    if (size == 0 || (group.frozen && !sharded)) continue;
    // Unless it clips, a norm need only be finite, and one sum costs a worker fewer launches.
    if (sums_squares && !clips && !group.frozen && group.holder != kServers) {
      norm_parts_.push_back({group.holder, {0, size}});
      continue;
    }
    const size_t before = buckets_.size();
    for (const Range unit : CutUnits(plan, group, size)) {
      const int64_t first = std::ssize(buckets_);
      for (const Range floats : CutBuckets(plan, group, unit, BucketFloats(plan, size))) {
        if (sums_squares && !group.frozen) norm_parts_.push_back({group.holder, floats});
        if (group.holder != kServers) continue;
        buckets_.push_back({group, floats, layout.Bytes(group, floats)});
      }
      if (group.holder != kServers) continue;
      units_.push_back({group, unit, layout.Bytes(group, unit), {first, std::ssize(buckets_)}});
    }
    AssignServers(std::span(buckets_).subspan(before), plan);
    if (!group.frozen) trained_ = buckets_.size();
  }
}

}  // namespace lionet
