#include "train/exchange/parameter_server.h"

#include <algorithm>
#include <map>

#include "base/fault_point.h"
#include "train/exchange/frames.h"
#include "train/exchange/ways.h"
#include "train/server/server.h"

namespace lionet {
namespace {

Program::Span Uses(const Executable& executable, const Bucket& bucket) {
  return executable.Uses({NetBlock::kSharedValues, NetBlock::kSharedGradients}, bucket.floats);
}

int ServerOf(const TrainingPlan& plan, int worker, const Bucket& bucket) {
  return plan.topology().ServerProcess(plan.topology().ServerGroupOf(worker), bucket.server);
}

uint64_t WireBytes(const TrainingPlan& plan, int64_t floats) {
  return floats * sizeof(float) / (plan.Bfloat16Wire() ? 2 : 1);
}

}  // namespace

ServerClient::ServerClient(const WorkerParts& parts)
    : WorkerExchange(parts.context),
      plan_(parts.context.plan),
      parts_(parts),
      versions_(plan_.buckets().trained().size(), -1),
      clocks_(plan_.topology().worker_groups, -1) {
  if (parts.server == nullptr) return;
  parts.server->DeliverLocally([this](const wire::Values& values, Buffer floats) {
    context().device.backend().Copy(
        floats, Floats(parts_.shared_values, plan_.buckets()[values.bucket()].floats));
    NoteValues(values);
  });
}

void ServerClient::HookValues(const Executable& first, Hooks& hooks) {
  if (versions_.empty()) return;
  // The servers keep the last step's values only until this one's gradients come. By the time that
  // the first bucket is here, the device is idle, so looking at its health costs nothing.
  hooks.Pause(0, [this] { AwaitBucket(0, step()); });
  hooks.Pause(0, parts_.check_health);
  for (int bucket = 0; bucket < std::ssize(versions_); ++bucket) {
    hooks.Pause(Uses(first, plan_.buckets()[bucket]).begin,
                [this, bucket] { AwaitBucket(bucket, step()); });
  }
}

void ServerClient::HookGradients(const LastPass& pass, Hooks& hooks) {
  HookUpdate(pass, hooks);
  HookPushes(pass, hooks);
}

void ServerClient::HookPushes(const LastPass& pass, Hooks& hooks) {
  // No gradient leaves until the worker has all of this step's values: see Server.
  size_t earliest = 0;
  for (const Bucket& bucket : plan_.buckets().trained()) {
    earliest = std::max(earliest, Uses(pass.executable, bucket).begin);
  }
  std::multimap<size_t, int> leaving;  // The buckets, by position.
  for (int bucket = 0; bucket < std::ssize(versions_); ++bucket) {
    leaving.emplace(std::max(earliest, Uses(pass.executable, plan_.buckets()[bucket]).end), bucket);
  }
  const auto last = leaving.empty() ? std::pair(pass.executable.end(), -1)
                                    : std::pair<size_t, int>(*leaving.rbegin());
  for (const auto& [position, bucket] : leaving) {
    const Range floats = plan_.buckets()[bucket].floats;
    hooks.Pause(position, pass.merge(&Gradients::shared, floats));
    for (size_t i = 0; i < pass.subtrees.size(); ++i) {
      hooks.Pause(position, std::bind_front(&ServerClient::Push, this, bucket, pass.subtrees[i],
                                            Floats(pass.sums[i].shared, floats)));
    }
    if (bucket != last.second) hooks.Pause(position, [this] { FaultPoint("push", step()); });
  }
  hooks.Pause(last.first, [this] { FaultPoint("step", step()); });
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

void ServerClient::AwaitBucket(int bucket, int64_t step) {
  context().handle_messages(false);  // Even with no need to wait: that is what moves the outbox.
  WaitUntil([&] { return versions_[bucket] >= step; });
}

void ServerClient::AwaitValues(int64_t step) {
  for (int bucket = 0; bucket < std::ssize(versions_); ++bucket) AwaitBucket(bucket, step);
}

void ServerClient::Push(int bucket, Range leaves, Buffer gradient) {
  const int server = ServerOf(plan_, context().process, plan_.buckets()[bucket]);
  if (server == context().process) {
    parts_.server->OnLocalGradient(bucket, step(), leaves, gradient);
  } else {
    wire::Header header;
    wire::Gradient& message = *header.mutable_gradient();
    message.set_step(step());
    message.set_bucket(bucket);
    message.set_first_leaf(static_cast<int>(leaves.first));
    message.set_end_leaf(static_cast<int>(leaves.end));
    message.set_timed_step(context().timed_step);
    context().outbox.Post(server, bucket, header,
                          LendFrame(context().device, gradient, plan_.Bfloat16Wire()));
    CountBytes(WireBytes(plan_, plan_.buckets()[bucket].floats.size()));
  }
  context().handle_messages(false);
}

void ServerClient::OnMessage(const Message& message) {
  const wire::Header& header = message.header;
  if (header.has_values()) {
    // New values can go straight in: the server made them from this worker's gradient, which left
    // only after the last use of the old ones.
    const Range floats = plan_.buckets()[header.values().bucket()].floats;
    FromFrame(context().device, message.frame, Floats(parts_.shared_values, floats));
    CountBytes(message.frame.bytes().size());
    NoteValues(header.values());
  } else if (header.body_case() == wire::Header::kClock) {
    NoteClock(plan_.topology().GroupOf(header.sender()), header.clock());
  } else if (header.body_case() == wire::Header::kFloor) {
    floor_ = header.floor();
  } else {
    WorkerExchange::OnMessage(message);
  }
}

void ServerClient::NoteValues(const wire::Values& values) {
  const bool from_update = std::exchange(versions_[values.bucket()], values.step()) >= 0;
  if (!from_update || plan_.topology().RankInGroup(context().process) != 0) return;
  CountBytes(values.reconciled_bytes());
  traffic().set_updates(traffic().updates() + 1);
  traffic().set_staleness_sum(traffic().staleness_sum() + values.staleness());
  traffic().set_max_staleness(std::max(traffic().max_staleness(), values.staleness()));
}

void ServerClient::Forget() {
  WorkerExchange::Forget();
  std::ranges::fill(versions_, -1);
  std::ranges::fill(clocks_, -1);
  floor_ = -1;
}

Supervision ParameterServer::supervision() const {
  const Topology& topology = plan().topology();
  std::vector<int> servers;
  for (int i = 0; i < topology.servers() && !plan().buckets().trained().empty(); ++i) {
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
    const size_t frames = SubtreesOf(passes).size() + 1;
    for (const Bucket& bucket : plan().buckets().trained()) {
      if (ServerOf(plan(), worker, bucket) == worker) continue;
      bytes += frames * WireBytes(plan(), bucket.floats.size());
    }
  }
  return bytes;
}

uint64_t ParameterServer::ReconcilingBytes() const {
  const int64_t floats = plan().table().BlockSize({kServers});
  return (plan().topology().server_groups - 1) *
         (WireBytes(plan(), floats) + floats * sizeof(float));
}

std::unique_ptr<Exchange> MakeParameterServer(const TrainingPlan& plan) {
  return std::make_unique<ParameterServer>(plan);
}

}  // namespace lionet
