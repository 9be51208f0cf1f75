// A server owns some buckets of the parameters, with their updater state. It sums each bucket's
// gradients, updates it, and sends the new values to the workers.
//
// Steps are committed whole. Version t + 1 is written beside version t, and is sent only if it is
// finite. Version t is overwritten no sooner than a gradient of step t + 1 has come, which proves
// that its worker had t + 1 from every server.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "comm/mailbox.h"
#include "train/model.h"
#include "train/tree_sum.h"

namespace lionet {

class Server {
 public:
  // Takes a bucket's new values to the worker in the server's own process.
  using LocalDelivery = std::function<void(int bucket, int64_t step, Buffer values)>;

  Server(const Model& model, int rank, Device& device, Mailbox& mailbox);
  void DeliverLocally(LocalDelivery delivery) { deliver_locally_ = std::move(delivery); }

  void LoadState(const Letter& letter);
  // Sends the workers the loaded values, as those of `step`.
  void Begin(int64_t step);
  void SaveState();

  void OnGradient(const Letter& letter);
  // From the worker in this process. The server may write to `gradient` until the bucket's update.
  void OnLocalGradient(int bucket, int64_t step, Range leaves, Buffer gradient);

 private:
  struct Sum {
    Buffer buffer;
    bool pooled = false;
  };
  struct Share {
    Range floats;
    std::array<Buffer, 2> versions;  // Step t's is versions[(t - first_step_) % 2].
    Buffer checks;
    std::unique_ptr<Program> update;
    int64_t step = 0;
    std::map<Range, Sum> sums;  // This step's, by subtree; no two are siblings.
  };

  Buffer Version(const Share& share, int64_t step) const;
  void Add(int bucket, int64_t step, Range leaves, Sum sum);
  void Update(int bucket, Buffer gradient);
  void Publish(int bucket);
  void Release(const Sum& sum);

  const Model& model_;
  int rank_;
  Device& device_;
  Mailbox& mailbox_;
  LocalDelivery deliver_locally_;
  Adder adder_;
  Buffer rate_;
  int64_t first_step_ = 0;
  std::map<int, Share> shares_;  // By bucket.
  // Room for gradients that wait for their siblings. It stops growing after the first steps.
  std::map<uint64_t, std::vector<Buffer>> pool_;
};

}  // namespace lionet
