#include "train/exchange/parameter_server.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/arithmetic.h"
#include "base/fault_point.h"
#include "train/exchange/tensor_links.h"
#include "train/exchange/tree_sum.h"
#include "train/exchange/ways.h"

namespace lionet {
namespace {

uint64_t WireBytes(const TrainingPlan& plan, uint64_t bytes) {
  return bytes / (plan.Bfloat16Wire() ? 2 : 1);
}

bool HasAny(const std::set<int64_t>& buckets, Range range) {
  return buckets.lower_bound(range.first) != buckets.lower_bound(range.end);
}

// The ranges between a unit's parameters, in floats from its start.
std::vector<Range> Padding(const TrainingPlan& plan, const ParameterUnit& unit) {
  std::vector<Range> padding;
  for (const ShardIndex::Entry& entry : plan.shards().Within(unit.group, unit.floats)) {
    const int64_t end = entry.floats.end - unit.floats.first;
    if (end % kGrain != 0) padding.push_back({end, RoundUp(end, kGrain)});
  }
  return padding;
}

}  // namespace

int ServerOf(const TrainingPlan& plan, int worker, const Bucket& bucket) {
  return plan.topology().ServerProcess(plan.topology().ServerGroupOf(worker), bucket.server);
}

ServerClient::ServerClient(const WorkerParts& parts)
    : WorkerExchange(parts.context),
      plan_(parts.context.plan),
      parts_(parts),
      zeros_(parts.context.device.Allocate(kAlignment)),
      versions_(plan_.buckets().trained().size(), -1),
      clocks_(plan_.topology().worker_groups, -1) {}

int ServerClient::ServerOf(int64_t bucket) const {
  return lionet::ServerOf(plan_, context().process, plan_.buckets()[bucket]);
}

void ServerClient::HookValues(const Executable& first, Hooks& hooks) {
  if (versions_.empty()) return;
  // The servers keep the last step's values only until this one's gradients come. By the time that
  // the first bucket is here, the device is idle, so looking at its health costs nothing.
  hooks.Pause(0, [this] { AwaitBuckets({0, 1}, step()); });
  hooks.Pause(0, parts_.check_health);
  for (const ParameterUnit& unit : plan_.buckets().units()) {
    if (unit.group.frozen) continue;
    // Its last gradient must stay until then too, and batch norm writes some of that in forward.
    hooks.Pause(std::min(first.Uses(ValuesOf(unit)).begin, first.Uses(GradientOf(unit)).begin),
                [this, &unit] { AwaitBuckets(unit.buckets, step()); });
  }
}

// All that leaves at one position is sent before the worker waits there, or two might wait for each
// other.
void ServerClient::HookStreams(const Executable& executable, const Pass& pass, Hooks& hooks) {
  std::vector<std::pair<Stay, Buffer>> sent = executable.Stays();
  std::erase_if(sent, [](const auto& entry) { return entry.first.fetched; });
  for (const auto& [stay, memory] : sent) {
    const ParameterUnit& unit = plan_.buckets().units()[stay.window.id];
    for (const Range padding : Padding(plan_, unit)) {
      hooks.Enqueue(stay.ready, [this, to = Floats(memory, padding)] {
        context().device.backend().Copy(zeros_.View(0, to.size), to);
      });
    }
    hooks.Pause(stay.ready, std::bind_front(&ServerClient::Push, this, unit,
                                            Range{pass.leaf, pass.leaf + 1}, memory));
    if (&stay != &sent.back().first) {
      hooks.Pause(stay.ready, [this] { FaultPoint("push", step()); });
    }
  }
  for (const auto& [stay, memory] : sent) {
    hooks.Pause(stay.end, [this, buckets = plan_.buckets().units()[stay.window.id].buckets] {
      WaitUntil([&] { return !HasAny(untaken_, buckets); });
    });
  }
}

void ServerClient::HookGradients(const LastPass& pass, Hooks& hooks) {
  HookUpdate(pass, hooks);
  HookPushes(pass, hooks);
}

void ServerClient::HookPushes(const LastPass& pass, Hooks& hooks) {
  const Executable& executable = pass.executable;
  std::multimap<size_t, const ParameterUnit*> leaving;  // By position.
  for (const ParameterUnit& unit : plan_.buckets().units()) {
    if (plan_.exchange().streams_gradients()) break;
    leaving.emplace(
        std::max(executable.Uses(ValuesOf(unit)).end, executable.Uses(GradientOf(unit)).end),
        &unit);
  }
  for (const auto& [position, unit] : leaving) {
    hooks.Pause(position, pass.merge(&Gradients::shared, unit->floats));
    for (size_t i = 0; i < pass.subtrees.size(); ++i) {
      hooks.Pause(position, std::bind_front(&ServerClient::Push, this, *unit, pass.subtrees[i],
                                            Floats(pass.sums[i].shared, unit->floats)));
    }
    if (unit != leaving.rbegin()->second) {
      hooks.Pause(position, [this] { FaultPoint("push", step()); });
    }
  }
  hooks.Pause(executable.end(), [this] { FaultPoint("step", step()); });
}

void ServerClient::BeginStep(int64_t step) {
  WorkerExchange::BeginStep(step);
  const ClusterProto& cluster = plan_.job().proto().cluster();
  if (!cluster.has_max_staleness() || clocks_.size() == 1 ||
      plan_.topology().RankInGroup(context().process) > 0) {
    return;
  }
  AwaitValues(step);  // A step counts as finished once the servers have applied it.
  wire::Header header;
  header.set_clock(step);
  context().process == 0 ? NoteClock(0, step) : context().endpoint.Send(0, header);
  WaitUntil([&] { return floor_ >= std::max<int64_t>(0, step - cluster.max_staleness()); });
}

void ServerClient::NoteClock(int group, int64_t step) {
  clocks_.at(group) = step;
  if (std::ranges::min(clocks_) == floor_) return;
  floor_ = std::ranges::min(clocks_);
  wire::Header header;
  header.set_floor(floor_);
  for (int other = 1; other < std::ssize(clocks_); ++other) {
    context().endpoint.Send(other * plan_.topology().group_size(), header);
  }
}

void ServerClient::AwaitBuckets(Range buckets, int64_t step) {
  context().handle_messages(
      false);  // Even with no need to wait: peers may be waiting for this one.
  for (int64_t bucket = buckets.first; bucket < buckets.end; ++bucket) {
    WaitUntil([&] { return versions_[bucket] >= step; });
  }
}

void ServerClient::AwaitValues(int64_t step) { AwaitBuckets({0, std::ssize(versions_)}, step); }

void ServerClient::UseModel(bool evaluated) {
  if (!EvaluatesOtherWeights(plan_)) return;
  std::vector<int> buckets(versions_.size());
  std::iota(buckets.begin(), buckets.end(), 0);
  Fetch(buckets, evaluated);
  AwaitFetched({0, std::ssize(buckets)});
}

void ServerClient::Fetch(const std::vector<int>& buckets, bool evaluated) {
  std::map<int, wire::Header> requests;  // By server.
  for (const int bucket : buckets) {
    wire::Fetch& fetch = *requests[ServerOf(bucket)].mutable_fetch();
    fetch.add_buckets(bucket);
    fetch.set_evaluated(evaluated);
    fetching_.insert(bucket);
  }
  for (const auto& [server, header] : requests) context().links.Tell({server}, header);
}

void ServerClient::AwaitFetched(Range buckets) {
  context().handle_messages(false);
  WaitUntil([&] { return !HasAny(fetching_, buckets); });
}

void ServerClient::Push(const ParameterUnit& unit, Range leaves, Buffer gradient) {
  AwaitValues(step());  // No gradient leaves before all of this step's values are here: see Server.
  for (auto bucket = static_cast<int>(unit.buckets.first); bucket < unit.buckets.end; ++bucket) {
    const Range floats = plan_.buckets()[bucket].floats;
    const Buffer part = Floats(gradient, floats.first - unit.floats.first, floats.size());
    wire::Header header;
    wire::Gradient& message = *header.mutable_gradient();
    message.set_step(step());
    message.set_bucket(bucket);
    message.set_first_leaf(static_cast<int>(leaves.first));
    message.set_end_leaf(static_cast<int>(leaves.end));
    message.set_timed_step(context().timed_step);
    if (plan_.exchange().streams_gradients()) untaken_.insert(bucket);
    if (ServerOf(bucket) != context().process) CountBytes(WireBytes(plan_, part.size));
    context().links.Send({ServerOf(bucket)}, bucket, header, part, plan_.Bfloat16Wire());
  }
  context().handle_messages(false);
}

void ServerClient::OnServerMessage(const wire::Header& header, const ReceivedTensor& tensor) {
  if (!header.has_values()) {
    untaken_.erase(header.taken());
    return;
  }
  const wire::Values& values = header.values();
  TakeValues(values, tensor);
  if (values.fetched()) {
    fetching_.erase(values.bucket());
    return;
  }
  const bool from_update = std::exchange(versions_.at(values.bucket()), values.step()) >= 0;
  if (header.sender() != context().process && !plan_.exchange().shards_parameters()) {
    CountBytes(tensor.bytes / (header.tensor().bfloat16() ? 2 : 1));
  }
  if (!from_update || plan_.topology().RankInGroup(context().process) != 0) return;
  CountBytes(values.reconciled_bytes());
  traffic().set_updates(traffic().updates() + 1);
  traffic().set_staleness_sum(traffic().staleness_sum() + values.staleness());
  traffic().set_max_staleness(std::max(traffic().max_staleness(), values.staleness()));
}

// New values can go straight in: the server made them from this worker's gradient, which left only
// after the last use of the old ones.
void ServerClient::TakeValues(const wire::Values& values, const ReceivedTensor& tensor) {
  const Range bytes = plan_.buckets()[values.bucket()].bytes;
  tensor.CopyTo(context().device, parts_.shared_values.View(bytes.first, bytes.size()));
}

void ServerClient::OnMessage(const Message& message) {
  const wire::Header& header = message.header;
  if (header.body_case() == wire::Header::kClock) {
    NoteClock(plan_.topology().GroupOf(header.sender()), header.clock());
  } else if (header.body_case() == wire::Header::kFloor) {
    floor_ = header.floor();
  } else {
    WorkerExchange::OnMessage(message);
  }
}

void ServerClient::Forget() {
  WorkerExchange::Forget();
  std::ranges::fill(versions_, -1);
  std::ranges::fill(clocks_, -1);
  floor_ = -1;
  untaken_.clear();
  fetching_.clear();
}

Supervision ParameterServer::supervision() const {
  const Topology& topology = plan().topology();
  std::vector<int> servers;
  for (int i = 0; i < topology.servers() && !plan().buckets().all().empty(); ++i) {
    servers.push_back(topology.ServerProcess(0, i));
  }
  return {.leaders = plan().ActiveWorkers(),
          .copies = {servers},
          .resumable = servers,
          .workers_drift = topology.worker_groups > 1 || plan().Bfloat16Wire()};
}

// For each bucket that another process holds, a worker sends a gradient for each of its subtrees,
// and gets the values.
uint64_t ParameterServer::StepBytes() const {
  uint64_t bytes = 0;
  for (const int worker : plan().ActiveWorkers()) {
    const std::vector<Pass> passes = plan().Passes(kTrain, worker);
    const size_t gradients = SubtreesOf(passes).size();
    for (const Bucket& bucket : plan().buckets().trained()) {
      if (ServerOf(plan(), worker, bucket) == worker) continue;
      bytes +=
          WireBytes(plan(), gradients * bucket.floats.size() * sizeof(float) + bucket.bytes.size());
    }
  }
  return bytes;
}

uint64_t ParameterServer::ReconcilingBytes() const {
  const uint64_t bytes = plan().table().BlockSize({kServers}) * sizeof(float);
  return (plan().topology().server_groups - 1) * (WireBytes(plan(), bytes) + bytes);
}

std::unique_ptr<Exchange> MakeParameterServer(const TrainingPlan& plan) {
  return std::make_unique<ParameterServer>(plan);
}

}  // namespace lionet
