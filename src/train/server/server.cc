#include "train/server/server.h"

#include <algorithm>
#include <iterator>
#include <limits>

#include "base/fail.h"
#include "base/fault_point.h"
#include "data/values.h"
#include "train/exchange/continuations.h"
#include "train/exchange/exchange.h"
#include "train/exchange/tensor_links.h"
#include "train/server/staleness.h"
#include "train/state/snapshots.h"
#include "train/weight_layout.h"

namespace lionet {
namespace {

GradientSum::Tools SummingTools(const TrainingPlan& plan, Device& device) {
  const int leaves = plan.Has(kTrain) ? plan.Passes(kTrain, 0)[0].leaves : 0;
  return {device, leaves, plan.exchange().streams_gradients() ? plan.active_per_group() : leaves};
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
      sharded_(plan_.exchange().shards_parameters()),
      tools_(SummingTools(plan_, device_)),
      rate_(device_.Allocate(sizeof(UpdateRule::StepNumbers))) {
  const auto arena = std::make_shared<Arena>();
  for (const auto& [index, memory] : AllocateServer(plan_, number, device_)) {
    if (const Bucket& bucket = plan_.buckets()[index]; bucket.group.frozen) {
      frozen_[index] = {bucket.group, bucket.floats, memory.newest};
    } else {
      AddShare(index, memory, arena);
    }
  }
  arena->Allocate(device_);
  clipper_.WhenComplete([this](int group) { OnNorm(group); });
}

void Server::AddShare(int bucket, const BucketMemory<Buffer>& memory,
                      const std::shared_ptr<Arena>& arena) {
  const auto compile = [&](const Graph& graph) {
    return std::make_unique<Program>(device_, graph, CompileOptions{.arena = arena});
  };
  Share& share = shares_[bucket];
  share.floats = plan_.buckets()[bucket].floats;
  share.versions = {memory.newest, memory.previous};
  share.evaluated_copy = memory.evaluated;
  int group = group_ * plan_.topology().clients_per_server_group();
  for (const Buffer copy : memory.published) {
    share.clients.try_emplace(group++, Client{GradientSum(tools_), copy});
  }
  if (const WeightLayout& layout = plan_.weight_layout(); layout.Converts(share.floats)) {
    share.conversion = compile(layout.ConversionGraph(share.floats));
  }
  const std::optional<UpdateRule>& rule = plan_.rule();
  if (!rule) return;
  share.host_slots.resize(plan_.exchange().host_states().size());
  const Graph update = rule->BuildGraph(plan_.shards(), kServers, share.floats, sharded_);
  share.checks = device_.Allocate(CheckBytes(update));
  share.update = compile(update);
  if (const auto graph = LookAheadGraph(plan_, share.floats)) share.look_ahead = compile(*graph);
  tools_.adder.Prepare(share.values().size);
  if (clipper_.active()) share.enqueue_squares = clipper_.CompileSquares(kServers, share.floats);
}

std::vector<HeldRange> Server::PrepareToLoad(bool only_frozen) {
  std::vector<HeldRange> held;
  if (only_frozen && holds_frozen_) return held;
  holds_frozen_ = false;
  for (const auto& entry : frozen_) held.push_back(entry.second);
  if (only_frozen) return held;
  holds_state_ = false;
  for (auto& [bucket, share] : shares_) held.push_back(share.held());
  return held;
}

// Groups that do not wait for each other have no common version to go back to: they keep the
// newest.
wire::Committed Server::Halt() {
  wire::Committed committed;
  committed.set_end(holds_state_ ? std::numeric_limits<int64_t>::max() : 0);
  whole_sums_.clear();
  for (auto& [bucket, share] : shares_) {
    share.unchecked.reset();
    for (auto& [group, client] : share.clients) client.sum.Clear();
    if (!holds_state_) continue;
    committed.set_end(std::min(committed.end(), share.step() + 1));
    if (plan_.topology().worker_groups > 1) continue;
    committed.set_first(std::max(committed.first(), share.step() - (share.has_previous ? 1 : 0)));
  }
  return committed;
}

void Server::GoBackTo(int64_t step) {
  for (auto& [bucket, share] : shares_) {
    if (holds_state_ && share.has_previous && share.step() > step) {
      std::swap(share.versions[0], share.versions[1]);
    }
    share.has_previous = share.has_look_ahead = false;
    share.updates = 0;
    share.saved_step = step;
    for (auto& [group, client] : share.clients) {
      client.step = step;
      client.staleness = 0;
      client.awaits_values = false;
    }
  }
  holds_state_ = true;
}

void Server::Begin(int64_t step) {
  GoBackTo(step);
  holds_frozen_ = true;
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
    Settle(bucket);
    if (!share.reconciler || share.reconciler->Finish(share.values()).finished) Save(bucket);
  }
}

void Server::OnGradient(const wire::Header& header, const ReceivedTensor& gradient) {
  const wire::Gradient& sent = header.gradient();
  context_.timed_step = std::max(context_.timed_step, sent.timed_step());
  const int group = plan_.topology().GroupOf(header.sender());
  Share& share = shares_.at(sent.bucket());
  Client& client = share.clients.at(group);
  if (sent.step() != client.step) {
    throw RunFailed("worker {} sent a gradient of step {}, but bucket {} is at step {}",
                    header.sender(), sent.step(), sent.bucket(), client.step);
  }
  gradient.RequireSize(share.values().size);
  const std::vector<int> read =
      client.sum.Add(header.sender(), {sent.first_leaf(), sent.end_leaf()}, gradient);
  if (read.empty()) return;
  if (plan_.exchange().streams_gradients()) {
    wire::Header answer;
    answer.set_taken(sent.bucket());
    context_.links.Tell(read, answer, true);
  }
  if (client.sum.whole()) OnWholeGradient(sent.bucket(), group);
}

void Server::OnWholeGradient(int bucket, int group) {
  if (!clipper_.active()) return Update(bucket, group);
  const Share& share = shares_.at(bucket);
  const Client& client = share.clients.at(group);
  share.enqueue_squares(group, client.sum.whole().value(), share.values());
  if (++whole_sums_[group] < shares_.size()) return;
  std::vector<int> parts;
  for (const auto& entry : shares_) {
    std::ranges::copy(clipper_.PartsWithin(kServers, entry.second.floats),
                      std::back_inserter(parts));
  }
  clipper_.Share(group, client.step, parts);
}

void Server::OnNorm(int group) {
  if (shares_.empty() || whole_sums_[group] < shares_.size()) return;
  const int64_t step = shares_.begin()->second.clients.at(group).step;
  if (!clipper_.TryFactor(group, step)) return;
  whole_sums_.erase(group);
  if (clipper_.Size(group, step).Diverges()) return ReportDivergence(group, step);
  for (const auto& share : shares_) Update(share.first, group);
}

void Server::OnReconciling(const Message& message) {
  const wire::Header& header = message.header;
  const int bucket = header.has_change() ? header.change().bucket() : header.merged().bucket();
  Share& share = shares_.at(bucket);
  if (!share.reconciler) throw RunFailed("bucket {} has no other copy to hear from", bucket);
  Settle(bucket);
  // Where a group waits for such a message, it is the server's only client.
  Act(bucket, share.clients.begin()->first, share.reconciler->OnMessage(message, share.values()));
}

void Server::Update(int bucket, int group) {
  Settle(bucket);
  Share& share = shares_.at(bucket);
  Client& client = share.clients.at(group);
  FaultPoint("update", client.step);
  if (std::exchange(rate_step_, client.step) != client.step) {
    UpdateRule::StepNumbers numbers = plan_.rule().value().NumbersAt(client.step);
    numbers[0] *= RateFactor(plan_, client.step);
    device_.Write(numbers, rate_);
  }
  share.has_previous = share.has_look_ahead = false;
  share.update->Enqueue({client.sum.whole().value(), rate_, share.versions[0], share.versions[1],
                         share.checks, clipper_.factor()});
  client.sum.Clear();
  if (sharded_) return Commit(bucket, group);
  share.unchecked = {group, device_.backend().StartDownload(share.checks)};
  context_.continuations.AfterDownload(share.unchecked->checks, [this, bucket] { Settle(bucket); });
}

void Server::Settle(int bucket) {
  Share& share = shares_.at(bucket);
  const std::optional<Unchecked> update = std::exchange(share.unchecked, std::nullopt);
  if (!update) return;
  if (!AllFinite(FromFrame(ToFrame(update->checks, false), share.checks.size / sizeof(float)))) {
    return ReportDivergence(update->group, share.clients.at(update->group).step);
  }
  std::swap(share.versions[0], share.versions[1]);
  share.has_previous = plan_.topology().worker_groups == 1;
  share.has_look_ahead = share.look_ahead != nullptr;
  if (share.look_ahead) share.look_ahead->Enqueue({share.versions[0], share.versions[1]});
  Commit(bucket, update->group);
}

void Server::Commit(int bucket, int group) {
  Share& share = shares_.at(bucket);
  Client& client = share.clients.at(group);
  client.staleness = share.updates++ - client.updates_seen;
  ++client.step;
  Act(bucket, group,
      share.reconciler ? share.reconciler->AfterUpdate(client.step, share.values())
                       : Reconciler::Outcome{.publish = true});
}

void Server::ReportDivergence(int group, int64_t step) {
  wire::Header header;
  header.mutable_divergence()->set_step(step);
  header.mutable_divergence()->set_group(group);
  context_.endpoint.Send(kDriver, header);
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

Buffer Server::Render(Share& share, Buffer floats, Buffer copy) {
  if (copy.size == 0) return floats;
  share.conversion ? share.conversion->Enqueue({floats, copy})
                   : device_.backend().Copy(floats, copy);
  return copy;
}

void Server::Publish(int bucket, int group, bool exact) {
  Share& share = shares_.at(bucket);
  Client& client = share.clients.at(group);
  client.updates_seen = share.updates;
  client.published = Render(share, share.slot(share.has_look_ahead ? 1 : 0, 0), client.copy);
  if (group == 0) share.evaluated.reset();
  wire::Header header;
  wire::Values& values = *header.mutable_values();
  values.set_step(client.step);
  values.set_bucket(bucket);
  values.set_staleness(client.staleness);
  if (share.reconciler) values.set_reconciled_bytes(share.reconciler->TakeSentBytes());

  // A worker with no room for the values can keep only a reference. Otherwise it must fetch them.
  std::vector<int> takers;
  std::vector<int> others;
  const int leader = group * plan_.topology().group_size();
  for (int worker = leader; worker < leader + plan_.active_per_group(); ++worker) {
    const bool takes = !sharded_ || context_.links.Reaches(worker, client.published);
    (takes ? takers : others).push_back(worker);
  }
  context_.links.Tell(others, header);
  context_.links.Send(takers, bucket, header, client.published,
                      !exact && !sharded_ && plan_.Bfloat16Wire());
}

// The server cannot pass the worker's step meanwhile, as it lacks the worker's gradient.
void Server::OnFetch(const wire::Header& header) {
  for (const int bucket : header.fetch().buckets()) {
    wire::Header answer;
    answer.mutable_values()->set_bucket(bucket);
    answer.mutable_values()->set_fetched(true);
    const auto send = [&](Buffer values) {
      context_.links.Send({header.sender()}, 0, answer, values);
    };
    if (frozen_.contains(bucket)) {
      send(frozen_.at(bucket).version);
      continue;
    }
    Share& share = shares_.at(bucket);
    if (header.fetch().evaluated() && !share.evaluated) {
      const Buffer model = share.slot(0, plan_.rule().value().model_slot());
      share.evaluated = Render(share, model, share.evaluated_copy);
    }
    send(header.fetch().evaluated()
             ? share.evaluated.value()
             : share.clients.at(plan_.topology().GroupOf(header.sender())).published);
  }
}

void Server::Save(int bucket) {
  Share& share = shares_.at(bucket);
  share.saved_step = share.step();
  context_.snapshots.Add(share.step(), share.held());
}

}  // namespace lionet
