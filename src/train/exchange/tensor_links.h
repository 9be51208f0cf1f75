// How tensors go from one process's device to another's. Each takes the best way that there is:
//  1. Within a host, the message holds a reference, and the receiver reads the sender's memory.
//  2. Under `exchange: kNccl`, the devices' communicator copies it.
//  3. Otherwise it goes through the hosts' memory, in frames.
// No process can write to another's memory, so one that is only thought dead can harm nobody.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "train/exchange/frames.h"
#include "train/process_context.h"

namespace lionet {

class CommunicatorLinks;

class TensorLinks {
 public:
  // It comes before the process allocates what it will send. `receiver` gets each whole message,
  // also those that the process sends to itself.
  TensorLinks(ProcessContext& context, const wire::Setup& setup, TensorReceiver receiver);
  ~TensorLinks();

  // As each generation begins: returns when it is known which way leads to each peer.
  void Open();
  // For a new generation. It waits for the device, and then lets go of the peers' memory.
  void Close();

  // Sends `from` as the device's work so far leaves it. It must not change until the receivers have
  // shown that they are done with it. Frames leave by `priority`, as in an Outbox.
  void Send(const std::vector<int>& processes, int priority, wire::Header header, Buffer from,
            bool bfloat16 = false);
  // A message without a tensor. With `after_work`, a peer gets it only when the device has done
  // that.
  void Tell(const std::vector<int>& processes, wire::Header header, bool after_work = false);
  // Whether the process would read this buffer where it lies.
  bool Reaches(int process, Buffer buffer) const;

  // A Gradient, Values, Fetch or `taken`, or one of the links' own messages.
  void OnMessage(const Message& message);
  // Moves the communicator along. True while that has work in hand.
  bool Poll();

 private:
  std::optional<int> AllocationOf(Buffer buffer) const;
  void SendFrames(const std::vector<int>& processes, int priority, wire::Header header, Buffer from,
                  bool bfloat16);
  bool MapPeer(int process, const wire::SharedMemory& offer);
  void OnReference(const wire::Header& header);
  void OnFrame(const Message& message);

  ProcessContext& context_;
  TensorReceiver receiver_;
  std::set<int> neighbours_;  // The processes of this host that it exchanges tensors with.
  std::set<int> unanswered_;
  std::set<int> readers_;                          // Those that have mapped this one's memory.
  std::map<int, std::vector<Allocation>> mapped_;  // By the process that owns it.
  bool has_warned_ = false;
  uint64_t next_id_ = 0;
  // Tensors whose frames are still coming, with the bytes so far, by sender and id.
  std::map<std::pair<int, uint64_t>, std::pair<ReceivedTensor, uint64_t>> partial_;
  std::unique_ptr<CommunicatorLinks> communicator_;
};

}  // namespace lionet
