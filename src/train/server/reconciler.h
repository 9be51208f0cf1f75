// Keeps the server groups' copies of one bucket together. Each sends the bucket's master how it has
// changed the values since they last agreed, its *base*.
//
// Hogwild: after `sync_freq` updates, and without waiting. The master adds the change to its own
// values and answers with them; the sender keeps on top whatever it has changed meanwhile, so no
// update is lost.
//
// Local SGD: every `steps` steps and before a checkpoint, all together. The master takes an outer
// step along the mean change, and every group waits for the result.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "train/process_context.h"

namespace lionet {

class Reconciler {
 public:
  struct Outcome {
    bool publish = false;         // The group that waits for these values may have them.
    bool finished = false;        // This is the master, and it has every group's last change.
    int64_t foreign_updates = 0;  // Other groups' updates that the values have just taken in.
  };

  // Each call gets the bucket's newest values, which it may change.
  // `momentum` is that of the outer step, which outlives a generation.
  Reconciler(ProcessContext& context, int bucket, int server_group, Buffer values,
             std::vector<float>& momentum);

  Outcome AfterUpdate(int64_t step, Buffer values);
  Outcome OnMessage(const Message& message, Buffer values);
  // Training is over.
  Outcome Finish(Buffer values);

  uint64_t TakeSentBytes() { return std::exchange(sent_bytes_, 0); }

 private:
  struct Change {
    std::vector<float> floats;
    int64_t updates = 0;
  };

  bool is_master() const;
  Change TakeChange(Buffer values);
  Outcome Contribute(Buffer values, bool last);
  Outcome AddAtOnce(int group, Change change, bool last, Buffer values);
  Outcome AddToMeeting(int group, Change change, bool last, Buffer values);
  Outcome Adopt(const Message& message, Buffer values);
  void Answer(int group, const Frame& values);
  void Post(int group, const wire::Header& header, const Frame& frame);

  ProcessContext& context_;
  const ClusterProto& conf_;
  int bucket_;
  int group_;
  // Running averages chase the same target in every group, so their changes are averaged, and get
  // no outer step. In floats of the bucket.
  std::vector<Range> averages_;

  std::vector<float> base_;
  std::optional<std::vector<float>> sent_;  // The values of the change that awaits its answer.
  int64_t unsent_updates_ = 0;
  int64_t known_updates_ = 0;  // All groups' that the values hold.
  bool finishing_ = false;
  uint64_t sent_bytes_ = 0;

  // The master's.
  std::map<int, Change> meeting_;  // By group.
  std::vector<float>& momentum_;
  int finished_groups_ = 0;
};

}  // namespace lionet
