#include "train/server/server.h"

#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "base/fault_point.h"
#include "data/values.h"
#include "train/exchange/exchange.h"
#include "train/exchange/frames.h"
#include "train/state/snapshots.h"

namespace lionet {
namespace {

std::vector<int> BucketsOf(const TrainingPlan& plan, int server) {
  std::vector<int> held;
  for (int bucket = 0; bucket < std::ssize(plan.buckets().trained()); ++bucket) {
    const int rank = server % plan.topology().servers_per_group();
    if (server >= 0 && plan.buckets()[bucket].server == rank) held.push_back(bucket);
  }
  return held;
}

// Without an updater, a bucket has only the first.
std::array<uint64_t, 2> VersionBytes(const TrainingPlan& plan, int bucket) {
  const uint64_t bytes = plan.buckets()[bucket].floats.size() * sizeof(float) * plan.slots();
  return {bytes, plan.rule() ? bytes : 0};
}

}  // namespace

int64_t Server::Share::step() const {
  int64_t least = std::numeric_limits<int64_t>::max();
  for (const auto& client : clients) least = std::min(least, client.second.step);
  return least;
}

Server::Server(ProcessContext& context, int number)
    : context_(context),
      plan_(context.plan),
      device_(context.device),
      clipper_(context.clipper),
      group_(number / plan_.topology().servers_per_group()),
      leaves_(plan_.Has(kTrain) ? plan_.Passes(kTrain, 0)[0].leaves : 0),
      adder_(device_),
      rate_(device_.Allocate(sizeof(UpdateRule::StepNumbers))) {
  for (const int bucket : BucketsOf(plan_, number)) {
    Share& share = shares_[bucket];
    share.floats = plan_.buckets()[bucket].floats;
    const auto [newest, previous] = VersionBytes(plan_, bucket);
    share.versions = {device_.Allocate(newest), device_.Allocate(previous)};
    if (!plan_.rule()) continue;
    share.host_slots.resize(plan_.exchange().host_states().size());
    const Graph update = plan_.rule()->BuildGraph(plan_.shards(), kServers, share.floats, false);
    share.checks = device_.Allocate(CheckBytes(update));
    share.update = std::make_unique<Program>(device_, update);
    adder_.Prepare(share.values().size);
    if (clipper_.active()) share.enqueue_squares = clipper_.CompileSquares(kServers, share.floats);
  }
  clipper_.WhenComplete([this](int group) { UpdateClipped(group); });
}

// The pool is an estimate, as it depends on the order of arrival: about half of a group's gradients
// wait for their siblings in the tree of sums, and under clipping the whole sum waits for the norm.
uint64_t Server::DeviceBytes(const TrainingPlan& plan, int process) {
  const int waiting =
      plan.rule() ? std::max(plan.active_per_group() / 2, plan.rule()->clips_norm() ? 1 : 0) : 0;
  const int pooled = waiting * plan.topology().clients_per_server_group();
  uint64_t bytes = 0;
  for (const int bucket : BucketsOf(plan, process - plan.topology().ServerProcess(0, 0))) {
    const auto [newest, previous] = VersionBytes(plan, bucket);
    bytes += newest + previous + pooled * plan.buckets()[bucket].floats.size() * sizeof(float);
  }
  return bytes;
}

std::vector<HeldRange> Server::PrepareToLoad() {
  holds_state_ = false;
  std::vector<HeldRange> held;
  held.reserve(shares_.size());
  for (auto& [bucket, share] : shares_) held.push_back(share.held());
  return held;
}

// Groups that do not wait for each other have no common version to go back to: they keep the
// newest.
wire::Committed Server::Halt() {
  wire::Committed committed;
  committed.set_end(holds_state_ ? std::numeric_limits<int64_t>::max() : 0);
  for (auto& [bucket, share] : shares_) {
    for (auto& [group, client] : share.clients) {
      for (const auto& sum : std::exchange(client.sums, {})) Release(sum.second);
      if (const std::optional<Sum> whole = std::exchange(client.whole, {})) Release(*whole);
    }
    if (!holds_state_) continue;
    committed.set_end(std::min(committed.end(), share.step() + 1));
    if (plan_.topology().worker_groups > 1) continue;
    committed.set_first(std::max(committed.first(), share.step() - (share.has_previous ? 1 : 0)));
  }
  return committed;
}

void Server::GoBackTo(int64_t step) {
  const int clients = plan_.topology().clients_per_server_group();
  for (auto& [bucket, share] : shares_) {
    if (holds_state_ && share.has_previous && share.step() > step) {
      std::swap(share.versions[0], share.versions[1]);
    }
    share.has_previous = false;
    share.updates = 0;
    share.saved_step = step;
    for (int group = group_ * clients; group < (group_ + 1) * clients; ++group) {
      share.clients[group] = {step, 0, 0, {}};
    }
  }
  holds_state_ = true;
}

void Server::Begin(int64_t step) {
  GoBackTo(step);
  for (auto& [bucket, share] : shares_) {
    share.reconciler =
        plan_.exchange().ForBucket({context_, bucket, group_, share.values(), share.host_slots});
    for (const auto& client : share.clients) Publish(bucket, client.first, true);
  }
}

void Server::SaveAt(int64_t step) {
  GoBackTo(step);
  for (const auto& share : shares_) {
    if (plan_.buckets()[share.first].master == group_) Save(share.first);
  }
}

void Server::SaveLastState() {
  for (auto& [bucket, share] : shares_) {
    if (!share.reconciler || share.reconciler->Finish(share.values()).finished) Save(bucket);
  }
}

void Server::OnGradient(const Message& message) {
  const wire::Gradient& gradient = message.header.gradient();
  context_.timed_step = std::max(context_.timed_step, gradient.timed_step());
  const uint64_t bytes = shares_.at(gradient.bucket()).values().size;
  std::vector<Buffer>& spare = pool_[bytes];
  if (spare.empty()) spare.push_back(device_.Allocate(bytes));
  const Buffer buffer = spare.back();
  spare.pop_back();
  FromFrame(device_, message.frame, buffer);
  Add(gradient.bucket(), message.header.sender(), gradient.step(),
      {gradient.first_leaf(), gradient.end_leaf()}, {buffer, true});
}

void Server::OnLocalGradient(int bucket, int64_t step, Range leaves, Buffer gradient) {
  Add(bucket, context_.process, step, leaves, {gradient, false});
}

void Server::OnReconciling(const Message& message) {
  const wire::Header& header = message.header;
  const int bucket = header.has_change() ? header.change().bucket() : header.merged().bucket();
  Share& share = shares_.at(bucket);
  if (!share.reconciler) throw RunFailed("bucket {} has no other copy to hear from", bucket);
  // Where a group waits for such a message, it is the server's only client.
  Act(bucket, share.clients.begin()->first, share.reconciler->OnMessage(message, share.values()));
}

void Server::Release(const Sum& sum) {
  if (sum.pooled) pool_[sum.buffer.size].push_back(sum.buffer);
}

void Server::Add(int bucket, int worker, int64_t step, Range leaves, Sum sum) {
  const int group = plan_.topology().GroupOf(worker);
  Client& client = shares_.at(bucket).clients.at(group);
  if (step != client.step || leaves.first < 0 || leaves.size() < 1 || leaves.end > leaves_) {
    throw RunFailed("worker {} sent micro-batches {} to {} of step {}, but bucket {} is at step {}",
                    worker, leaves.first, leaves.end, step, bucket, client.step);
  }
  for (auto other = client.sums.begin(); other != client.sums.end();) {
    const bool is_left = leaves.first < other->first.first;
    const Range left = is_left ? leaves : other->first;
    const Range right = is_left ? other->first : leaves;
    if (!AreSiblings(left, right, leaves_)) {
      ++other;
      continue;
    }
    adder_.Add(sum.buffer, other->second.buffer);  // a + b and b + a have the same bits.
    Release(other->second);
    client.sums.erase(other);
    leaves = {left.first, right.end};
    other = client.sums.begin();
  }
  if (leaves.size() < leaves_) {
    client.sums.emplace_back(leaves, sum);
    return;
  }
  if (!clipper_.active()) return Update(bucket, group, sum);
  client.whole = sum;
  const Share& share = shares_.at(bucket);
  share.enqueue_squares(sum.buffer);
  clipper_.Share(group, step, kServers, share.floats);
}

void Server::UpdateClipped(int group) {
  bool has_factor = false;
  for (auto& [bucket, share] : shares_) {
    Client& client = share.clients.at(group);
    has_factor = has_factor || clipper_.TryFactor(group, client.step);
    if (has_factor && client.whole) Update(bucket, group, std::exchange(client.whole, {}).value());
  }
}

void Server::Update(int bucket, int group, Sum gradient) {
  Share& share = shares_.at(bucket);
  Client& client = share.clients.at(group);
  FaultPoint("update", client.step);
  device_.Write(plan_.rule().value().NumbersAt(client.step), rate_);
  share.has_previous = false;
  share.update->Enqueue({gradient.buffer, rate_, share.versions[0], share.versions[1], share.checks,
                         clipper_.factor()});
  const std::vector<float> checks = device_.Read(share.checks);
  Release(gradient);
  if (!AllFinite(checks)) {
    wire::Header header;
    header.mutable_divergence()->set_step(client.step);
    header.mutable_divergence()->set_group(group);
    return context_.endpoint.Send(kDriver, header);
  }
  std::swap(share.versions[0], share.versions[1]);
  share.has_previous = plan_.topology().worker_groups == 1;
  client.staleness = share.updates++ - client.updates_seen;
  ++client.step;
  Act(bucket, group,
      share.reconciler ? share.reconciler->AfterUpdate(client.step, share.values())
                       : Reconciler::Outcome{.publish = true});
}

void Server::Act(int bucket, int group, Reconciler::Outcome outcome) {
  Share& share = shares_.at(bucket);
  share.updates += outcome.foreign_updates;
  if (outcome.publish) share.clients.at(group).awaits_values = true;
  const ClusterProto& cluster = plan_.job().proto().cluster();
  for (auto& [other, client] : share.clients) {
    const bool too_stale =
        cluster.has_max_staleness() && client.step - share.step() > cluster.max_staleness();
    if (!too_stale && std::exchange(client.awaits_values, false)) Publish(bucket, other, false);
  }
  const bool due = outcome.publish && share.step() > share.saved_step &&
                   plan_.buckets()[bucket].master == group_ && context_.SaveDue(share.step());
  if (due || outcome.finished) Save(bucket);
}

void Server::Publish(int bucket, int group, bool exact) {
  Share& share = shares_.at(bucket);
  Client& client = share.clients.at(group);
  client.updates_seen = share.updates;
  wire::Header header;
  wire::Values& values = *header.mutable_values();
  values.set_step(client.step);
  values.set_bucket(bucket);
  values.set_staleness(client.staleness);
  if (share.reconciler) values.set_reconciled_bytes(share.reconciler->TakeSentBytes());

  const bool bfloat16 = !exact && plan_.Bfloat16Wire();
  const int leader = group * plan_.topology().group_size();
  Outbox::FrameSource source;
  for (int worker = leader; worker < leader + plan_.active_per_group(); ++worker) {
    if (worker == context_.process) {
      deliver_locally_(values, share.values());
      continue;
    }
    if (!source && plan_.topology().worker_groups == 1) {
      source = LendFrame(device_, share.values(), bfloat16);
    } else if (!source) {  // Another group may update the bucket while this frame waits.
      source = [frame = ToFrame(device_, share.values(), bfloat16)](bool /*wait*/) {
        return frame;
      };
    }
    context_.outbox.Post(worker, bucket, header, source);
  }
}

void Server::Save(int bucket) {
  Share& share = shares_.at(bucket);
  share.saved_step = share.step();
  context_.snapshots.Add(share.step(), share.held());
}

}  // namespace lionet
