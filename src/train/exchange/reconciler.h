// A server's side of a way of exchanging in which each server group has a copy of the parameters.
// It keeps one copy of one bucket together with the others. A group sends the bucket's master how
// it has changed the values since they last agreed, its *base*, and the master answers with new
// values. The sender keeps on top whatever it has changed meanwhile, so no update is lost. The way
// decides when groups send, and how the master merges.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "train/process_context.h"

namespace lionet {

// y += factor * x, and y *= factor. They run once in many steps, on values that pass through the
// host anyway.
void AddScaled(std::span<float> y, float factor, std::span<const float> x);
void Scale(std::span<float> y, float factor);

inline std::span<float> Within(std::vector<float>& floats, Range range) {
  return std::span(floats).subspan(range.first, range.size());
}

struct BucketCopy {
  ProcessContext& context;
  int bucket;
  int server_group;
  Buffer values;                             // As the generation begins.
  std::span<std::vector<float>> host_slots;  // Exchange::host_states, which outlive a generation.
};

class Reconciler {
 public:
  struct Outcome {
    bool publish = false;         // The group that waits for these values may have them.
    bool finished = false;        // This is the master, and it has every group's last change.
    int64_t foreign_updates = 0;  // Other groups' updates that the values have just taken in.
  };

  explicit Reconciler(const BucketCopy& copy);
  virtual ~Reconciler() = default;

  // Each call gets the bucket's newest values, which it may change.
  Outcome AfterUpdate(int64_t step, Buffer values);
  Outcome OnMessage(const Message& message, Buffer values);
  // Training is over.
  virtual Outcome Finish(Buffer values);

  uint64_t TakeSentBytes() { return std::exchange(sent_bytes_, 0); }

 protected:
  struct Change {
    int group = 0;
    std::vector<float> floats;
    int64_t updates = 0;
    bool last = false;
  };

  // Calls Contribute if that is due. `step` is the one that the update has led to.
  virtual Outcome OnUpdate(int64_t step, Buffer values) = 0;
  // The master takes in a group's change.
  virtual Outcome Merge(Change change, Buffer values) = 0;

  // Gives the master this group's change.
  Outcome Contribute(Buffer values, bool last);
  void Answer(int group, const Frame& values);
  bool is_master() const { return context_.plan.buckets()[bucket_].master == group_; }

  ProcessContext& context_;
  const ClusterProto& conf_;
  int groups_;
  // Running averages chase the same target in every group, so their changes are averaged, and get
  // no outer step. In floats of the bucket.
  std::vector<Range> averages_;
  std::vector<float> base_;
  std::optional<std::vector<float>> sent_;  // The values of the change that awaits its answer.
  int64_t unsent_updates_ = 0;
  int64_t known_updates_ = 0;  // All groups' that the values hold.
  int group_;

 private:
  Outcome Adopt(const Message& message, Buffer values);
  void Post(int group, const wire::Header& header, const Frame& frame);

  int bucket_;
  bool withholds_ = false;  // Whether the last update's values wait for the master's answer.
  bool finishing_ = false;
  uint64_t sent_bytes_ = 0;
};

}  // namespace lionet
