// A worker's traffic within a step: the servers' values in, its gradients out, and the values of a
// partitioned net to and from other workers.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/program.h"
#include "train/process_context.h"
#include "train/server/server.h"

namespace lionet {

class Exchange {
 public:
  // `server` is the one in this process, if any.
  Exchange(ProcessContext& context, Server* server);

  // This worker's copy of the servers' block.
  Buffer values() const { return values_; }

  // Values, an Activation or a collective's id.
  void OnMessage(const Message& message);

  // Every wait handles the messages, so a hosted server works while its worker waits for it.
  void WaitUntil(const std::function<bool()>& holds);
  void AwaitValues(int bucket, int64_t step);
  void AwaitAllValues(int64_t step);

  // `gradient` covers just the bucket, and stays as it is until the bucket's next values come.
  void PushGradient(int bucket, int64_t step, Range leaves, Buffer gradient);
  // What sends and receives the values of a partitioned net.
  Pauses TransferPauses(const Program& program, const Blocks& blocks);

  // Under `exchange: kNccl`. The first call waits for every worker's.
  Collective& collective();
  void StartAllReduce(Buffer gradients);

  // Since the last call.
  wire::Traffic TakeTraffic() { return std::exchange(traffic_, {}); }

  // For a new generation.
  void Forget();

 private:
  void Transfer(const Program::Transfer& transfer);
  void NoteValues(const wire::Values& values);
  void CountBytes(uint64_t bytes) { traffic_.set_bytes(traffic_.bytes() + bytes); }

  ProcessContext& context_;
  const TrainingPlan& plan_;
  Device& device_;
  Server* server_;
  Buffer values_;
  std::vector<int64_t> versions_;  // Each bucket's step in values_, or -1.
  std::map<std::pair<int, ValueId>, std::deque<Frame>> activations_;  // By sender and value.
  std::optional<std::string> collective_id_;
  std::unique_ptr<Collective> collective_;
  wire::Traffic traffic_;
};

}  // namespace lionet
