// A server owns some buckets of the parameters, with their updater state. It sums a worker group's
// gradients of a bucket, updates it, and sends that group the new values. Several groups take turns
// as they come.
//
// Steps are committed whole. Version t + 1 is written beside version t, and is sent only if it is
// finite. With one group, version t is overwritten no sooner than a gradient of step t + 1 has
// come, which proves that its worker had t + 1 from every server. Under `shard_parameters` there is
// room for one version only: servers first agree that the whole gradient is finite, and then update
// in place.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "train/exchange/clipper.h"
#include "train/exchange/reconciler.h"
#include "train/process_context.h"
#include "train/server/gradient_sum.h"
#include "train/server/server_memory.h"

namespace lionet {

class Server {
 public:
  // `number` counts through all server groups.
  Server(ProcessContext& context, int number);

  // The ranges that a new state is to be loaded into. With `only_frozen`, those are the frozen ones
  // if the server lacks them. Until Begin, it holds none of the ranges.
  std::vector<HeldRange> PrepareToLoad(bool only_frozen);
  // Sends the workers the values of `step`: those just loaded, or else the committed ones.
  void Begin(int64_t step);
  // For a new generation: drops the step in flight, and says which steps it can begin from.
  wire::Committed Halt();
  void SaveAt(int64_t step);
  // Training is over: the master of each bucket takes a snapshot of it.
  void SaveLastState();

  void OnGradient(const wire::Header& header, const ReceivedTensor& gradient);
  void OnFetch(const wire::Header& header);
  // A Change or a Merged, from another server group.
  void OnReconciling(const Message& message);

 private:
  // One worker group's progress on one bucket.
  struct Client {
    GradientSum sum;
    Buffer copy;         // Room for the values that it is sent, if they need any.
    Buffer published{};  // Those values. They stay until its next gradient is whole.
    int64_t step = 0;
    int64_t updates_seen = 0;    // In those values.
    int64_t staleness = 0;       // Of its last gradient.
    bool awaits_values = false;  // They wait until they are no staler than the job allows.
  };
  // An update that the device has been given, and whose checks the host has yet to see.
  struct Unchecked {
    int group = 0;
    std::shared_ptr<Readout> checks;
  };
  struct Share {
    Range floats;
    std::array<Buffer, 2> versions;  // The newest, and the one before.
    bool has_previous = false;       // Whether that one is whole, and of the step before.
    bool has_look_ahead = false;     // Whether the look-ahead has taken its place.
    Buffer checks;
    Clipper::EnqueueSquares enqueue_squares;
    std::unique_ptr<Program> update;
    std::unique_ptr<Program> look_ahead;  // Null if there is none: see staleness.h.
    std::unique_ptr<Program> conversion;  // Null if workers take floats: see WeightLayout.
    std::optional<Unchecked> unchecked;
    int64_t updates = 0;
    int64_t saved_step = 0;
    std::map<int, Client> clients;  // By worker group.
    // As a client's, for the weights that the first group evaluates at its current step.
    Buffer evaluated_copy;
    std::optional<Buffer> evaluated;
    std::unique_ptr<Reconciler> reconciler;  // Null if there is no other copy.
    std::vector<std::vector<float>> host_slots;

    Buffer slot(int version, int index) const {
      return Floats(versions[version], index * floats.size(), floats.size());
    }
    Buffer values() const { return slot(0, 0); }
    HeldRange held() { return {{kServers}, floats, versions[0], host_slots}; }
    // The step that all its clients have reached.
    int64_t step() const;
  };

  void AddShare(int bucket, const BucketMemory<Buffer>& memory,
                const std::shared_ptr<Arena>& arena);
  void GoBackTo(int64_t step);
  void OnWholeGradient(int bucket, int group);
  void OnNorm(int group);
  void Update(int bucket, int group);
  // Commits the bucket's unchecked update, if there is one and it is finite.
  void Settle(int bucket);
  void Commit(int bucket, int group);
  void ReportDivergence(int group, int64_t step);
  void Act(int bucket, int group, Reconciler::Outcome outcome);
  // Gives floats the form in which workers take them, in `copy` if there is such room.
  Buffer Render(Share& share, Buffer floats, Buffer copy);
  void Publish(int bucket, int group, bool exact);
  void Save(int bucket);

  ProcessContext& context_;
  const TrainingPlan& plan_;
  Device& device_;
  Clipper& clipper_;
  int group_;
  bool sharded_;
  // False from the start of a load until Begin.
  bool holds_state_ = false;
  bool holds_frozen_ = false;
  GradientSum::Tools tools_;
  Buffer rate_;
  std::optional<int64_t> rate_step_;  // The step whose numbers that holds.
  std::map<int, Share> shares_;       // By bucket.
  std::map<int, HeldRange> frozen_;   // Likewise.
  std::map<int, size_t> whole_sums_;  // By worker group: how many wait for the norm.
};

}  // namespace lionet
