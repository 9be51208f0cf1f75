#include "train/exchange/exchange.h"

#include <algorithm>

#include "base/stopwatch.h"
#include "train/exchange/frames.h"

namespace lionet {
namespace {

// A peer is waiting for an activation in mid-step. Buckets follow, the front layers' first, as the
// next step needs those first.
constexpr int kActivationPriority = -1;

}  // namespace

Exchange::Exchange(ProcessContext& context, Server* server)
    : context_(context),
      plan_(context.plan),
      device_(context.device),
      server_(server),
      values_(device_.Allocate(plan_.table().BlockSize({kServers}) * sizeof(float))),
      versions_(plan_.buckets().size(), -1) {
  // Worker 0 makes the id. Any that is not on CUDA asks too, so as to be refused at start-up.
  if (plan_.all_reduces() && (context.process == 0 || device_.backend().info().kind != "cuda")) {
    collective_id_ = device_.backend().NewCollectiveId();
  }
  if (server == nullptr) return;
  server->DeliverLocally([this](const wire::Values& values, Buffer floats) {
    device_.backend().Copy(floats, Floats(values_, plan_.buckets()[values.bucket()].floats));
    NoteValues(values);
  });
}

void Exchange::OnMessage(const Message& message) {
  const wire::Header& header = message.header;
  if (header.has_activation()) {
    activations_[{header.sender(), header.activation().value()}].push_back(message.frame);
  } else if (header.has_values()) {
    // New values can go straight in: the server made them from this worker's gradient, which left
    // only after the last use of the old ones.
    const Range floats = plan_.buckets().at(header.values().bucket()).floats;
    FromFrame(device_, message.frame, Floats(values_, floats));
    CountBytes(message.frame.bytes().size());
    NoteValues(header.values());
  } else {
    collective_id_ = header.collective_id();
  }
}

void Exchange::NoteValues(const wire::Values& values) {
  const bool from_update = std::exchange(versions_[values.bucket()], values.step()) >= 0;
  if (!from_update || plan_.topology().RankInGroup(context_.process) != 0) return;
  CountBytes(values.reconciled_bytes());
  traffic_.set_updates(traffic_.updates() + 1);
  traffic_.set_staleness_sum(traffic_.staleness_sum() + values.staleness());
  traffic_.set_max_staleness(std::max(traffic_.max_staleness(), values.staleness()));
}

void Exchange::Forget() {
  std::ranges::fill(versions_, -1);
  activations_.clear();
  traffic_.Clear();
}

void Exchange::WaitUntil(const std::function<bool()>& holds) {
  if (holds()) return;
  const Stopwatch watch;
  while (!holds()) context_.handle_messages(true);
  traffic_.set_waiting_seconds(traffic_.waiting_seconds() + watch.seconds());
}

void Exchange::AwaitValues(int bucket, int64_t step) {
  context_.handle_messages(false);  // Even with no need to wait: the outbox moves only when served.
  WaitUntil([&] { return versions_[bucket] >= step; });
}

void Exchange::AwaitAllValues(int64_t step) {
  for (int bucket = 0; bucket < std::ssize(versions_); ++bucket) AwaitValues(bucket, step);
}

void Exchange::PushGradient(int bucket, int64_t step, Range leaves, Buffer gradient) {
  const Topology& topology = plan_.topology();
  const int process = topology.ServerProcess(topology.ServerGroupOf(context_.process),
                                             plan_.buckets()[bucket].server);
  if (process == context_.process) {
    server_->OnLocalGradient(bucket, step, leaves, gradient);
  } else {
    wire::Header header;
    wire::Gradient& message = *header.mutable_gradient();
    message.set_step(step);
    message.set_bucket(bucket);
    message.set_first_leaf(static_cast<int>(leaves.first));
    message.set_end_leaf(static_cast<int>(leaves.end));
    message.set_timed_step(context_.timed_step);
    context_.outbox.Post(process, bucket, header,
                         LendFrame(device_, gradient, plan_.Bfloat16Wire()));
    CountBytes(plan_.Bfloat16Wire() ? gradient.size / 2 : gradient.size);
  }
  context_.handle_messages(false);
}

Pauses Exchange::TransferPauses(const Program& program, const Blocks& blocks) {
  Pauses pauses;
  for (const Program::Transfer& transfer : program.Transfers(blocks)) {
    pauses.emplace(transfer.position, [this, transfer] { Transfer(transfer); });
  }
  return pauses;
}

void Exchange::Transfer(const Program::Transfer& transfer) {
  const auto floats = static_cast<int64_t>(transfer.buffer.size / sizeof(float));
  std::deque<Frame>& arrived = activations_[{transfer.peer, transfer.value}];
  for (int64_t first = 0; first < floats; first += kFrameFloats) {
    const Buffer part = Floats(transfer.buffer, first, std::min(kFrameFloats, floats - first));
    if (transfer.outgoing) {
      wire::Header header;
      header.mutable_activation()->set_value(transfer.value);
      context_.outbox.Post(transfer.peer, kActivationPriority, header, ToFrame(device_, part));
      CountBytes(part.size);
    } else {
      WaitUntil([&] { return !arrived.empty(); });
      FromFrame(device_, arrived.front(), part);
      arrived.pop_front();
    }
  }
}

Collective& Exchange::collective() {
  if (collective_) return *collective_;
  const int workers = plan_.topology().workers;
  WaitUntil([&] { return collective_id_.has_value(); });
  wire::Header header;
  header.set_collective_id(collective_id_.value_or(""));
  for (int worker = 1; worker < workers && context_.process == 0; ++worker) {
    context_.endpoint.Send(worker, header);
  }
  collective_ = device_.backend().JoinCollective(header.collective_id(), context_.process, workers);
  return *collective_;
}

void Exchange::StartAllReduce(Buffer gradients) {
  collective().StartAllReduce(gradients);
  const int workers = plan_.topology().workers;
  CountBytes(2 * gradients.size * (workers - 1) / workers);  // What one member of a ring sends.
}

}  // namespace lionet
