// A server owns some buckets of the parameters, with their updater state. It sums a worker group's
// gradients of a bucket, updates it, and sends that group the new values. Several groups take turns
// as they come.
//
// Steps are committed whole. Version t + 1 is written beside version t, and is sent only if it is
// finite. With one group, version t is overwritten no sooner than a gradient of step t + 1 has
// come, which proves that its worker had t + 1 from every server.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "train/exchange/clipper.h"
#include "train/exchange/reconciler.h"
#include "train/exchange/tree_sum.h"
#include "train/process_context.h"

namespace lionet {

class Server {
 public:
  // Takes a bucket's new values to the worker in the server's own process.
  using LocalDelivery = std::function<void(const wire::Values&, Buffer values)>;

  // `number` counts through all server groups.
  Server(ProcessContext& context, int number);
  // What the server in that process, if there is one, takes of its device.
  static uint64_t DeviceBytes(const TrainingPlan& plan, int process);
  void DeliverLocally(LocalDelivery delivery) { deliver_locally_ = std::move(delivery); }

  // The ranges that a new state is to be loaded into. Until Begin, the server holds no state.
  std::vector<HeldRange> PrepareToLoad();
  // Sends the workers the values of `step`: those just loaded, or else the committed ones.
  void Begin(int64_t step);
  // For a new generation: drops the step in flight, and says which steps it can begin from.
  wire::Committed Halt();
  void SaveAt(int64_t step);
  // Training is over: the master of each bucket takes a snapshot of it.
  void SaveLastState();

  void OnGradient(const Message& message);
  // From the worker in this process. The server may write to `gradient` until the bucket's update.
  void OnLocalGradient(int bucket, int64_t step, Range leaves, Buffer gradient);
  // A Change or a Merged, from another server group.
  void OnReconciling(const Message& message);

 private:
  struct Sum {
    Buffer buffer;
    bool pooled = false;
  };
  // One worker group's progress on one bucket.
  struct Client {
    int64_t step = 0;
    int64_t updates_seen = 0;                 // In the values that it was last sent.
    int64_t staleness = 0;                    // Of its last gradient.
    std::vector<std::pair<Range, Sum>> sums;  // This step's, by subtree; no two are siblings.
    std::optional<Sum> whole{};               // This step's, while it waits for the norm.
    bool awaits_values = false;  // They wait until they are no staler than the job allows.
  };
  struct Share {
    Range floats;
    std::array<Buffer, 2> versions;  // The newest, and the one before.
    bool has_previous = false;       // Whether that one is whole, and of the step before.
    Buffer checks;
    std::function<void(Buffer gradient)> enqueue_squares;
    std::unique_ptr<Program> update;
    int64_t updates = 0;
    int64_t saved_step = 0;
    std::map<int, Client> clients;           // By worker group.
    std::unique_ptr<Reconciler> reconciler;  // Null if there is no other copy.
    std::vector<std::vector<float>> host_slots;

    Buffer values() const { return Floats(versions[0], 0, floats.size()); }
    HeldRange held() { return {{kServers}, floats, versions[0], host_slots}; }
    // The step that all its clients have reached.
    int64_t step() const;
  };

  void GoBackTo(int64_t step);
  void Add(int bucket, int worker, int64_t step, Range leaves, Sum sum);
  void UpdateClipped(int group);
  void Update(int bucket, int group, Sum gradient);
  void Act(int bucket, int group, Reconciler::Outcome outcome);
  void Publish(int bucket, int group, bool exact);
  void Save(int bucket);
  void Release(const Sum& sum);

  ProcessContext& context_;
  const TrainingPlan& plan_;
  Device& device_;
  Clipper& clipper_;
  int group_;
  int leaves_;                // How many gradients make up a group's step.
  bool holds_state_ = false;  // False from the start of a load until Begin.
  LocalDelivery deliver_locally_;
  Adder adder_;
  Buffer rate_;
  std::map<int, Share> shares_;  // By bucket.
  // Room for gradients that wait for their siblings. It stops growing after the first steps.
  std::map<uint64_t, std::vector<Buffer>> pool_;
};

}  // namespace lionet
