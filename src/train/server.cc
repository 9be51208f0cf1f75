#include "train/server.h"

#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "base/fault_point.h"
#include "data/values.h"
#include "train/frames.h"

namespace lionet {

int64_t Server::Share::step() const {
  int64_t least = std::numeric_limits<int64_t>::max();
  for (const auto& client : clients) least = std::min(least, client.second.step);
  return least;
}

Server::Server(Station& station, Clipper& clipper, int number)
    : station_(station),
      model_(station.model),
      device_(station.device),
      clipper_(clipper),
      group_(number / model_.topology().servers_per_group()),
      adder_(device_),
      rate_(device_.Allocate(sizeof(UpdateRule::StepNumbers))) {
  for (int index = 0; index < std::ssize(model_.buckets()); ++index) {
    const Bucket& bucket = model_.buckets()[index];
    if (bucket.server != number % model_.topology().servers_per_group()) continue;
    const uint64_t bytes = bucket.floats.size() * sizeof(float);
    Share& share = shares_[index];
    share.floats = bucket.floats;
    share.versions[0] = device_.Allocate(bytes * model_.slots());
    if (!model_.rule()) continue;
    share.versions[1] = device_.Allocate(bytes * model_.slots());
    const Graph update = model_.rule()->BuildGraph(model_.table(), kServers, bucket.floats, false);
    share.checks = device_.Allocate(CheckBytes(update));
    share.update = std::make_unique<Program>(device_, update);
    adder_.Prepare(bytes);
    if (clipper.active()) share.enqueue_squares = clipper.CompileSquares(kServers, bucket.floats);
  }
  clipper.WhenComplete([this](int group) { UpdateClipped(group); });
}

void Server::LoadState(const Letter& letter) {
  holds_state_ = false;
  for (auto& [bucket, share] : shares_) {
    if (share.floats.first != letter.header.state().first()) continue;
    if (letter.header.state().slot() == model_.slots()) {
      share.outer_momentum = FromFrame(letter.frame, share.floats.size());
    } else {
      LoadIntoVersion(device_, letter, share.versions[0], share.floats);
    }
  }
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
    if (model_.topology().worker_groups > 1) continue;
    committed.set_first(std::max(committed.first(), share.step() - (share.has_previous ? 1 : 0)));
  }
  return committed;
}

void Server::GoBackTo(int64_t step) {
  const int clients = model_.topology().clients_per_server_group();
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
    if (model_.topology().server_groups > 1) {
      share.reconciler.emplace(station_, bucket, group_, share.values(), share.outer_momentum);
    }
    for (const auto& client : share.clients) Publish(bucket, client.first, true);
  }
}

void Server::SaveAt(int64_t step) {
  GoBackTo(step);
  for (const auto& share : shares_) {
    if (model_.buckets()[share.first].master == group_) Save(share.first);
  }
}

void Server::SaveLastState() {
  for (auto& [bucket, share] : shares_) {
    if (!share.reconciler || share.reconciler->Finish(share.values()).finished) Save(bucket);
  }
}

void Server::OnGradient(const Letter& letter) {
  const wire::Gradient& gradient = letter.header.gradient();
  station_.timed_step = std::max(station_.timed_step, gradient.timed_step());
  const uint64_t bytes = shares_.at(gradient.bucket()).values().size;
  std::vector<Buffer>& spare = pool_[bytes];
  if (spare.empty()) spare.push_back(device_.Allocate(bytes));
  const Buffer buffer = spare.back();
  spare.pop_back();
  FromFrame(device_, letter.frame, buffer);
  Add(gradient.bucket(), letter.header.sender(), gradient.step(),
      {gradient.first_leaf(), gradient.end_leaf()}, {buffer, true});
}

void Server::OnLocalGradient(int bucket, int64_t step, Range leaves, Buffer gradient) {
  Add(bucket, station_.process, step, leaves, {gradient, false});
}

void Server::OnReconciling(const Letter& letter) {
  const wire::Header& header = letter.header;
  const int bucket = header.has_change() ? header.change().bucket() : header.merged().bucket();
  Share& share = shares_.at(bucket);
  // Only local SGD makes a group wait for such a letter, and there a server has one client.
  Act(bucket, share.clients.begin()->first,
      share.reconciler.value().OnLetter(letter, share.values()));
}

void Server::Release(const Sum& sum) {
  if (sum.pooled) pool_[sum.buffer.size].push_back(sum.buffer);
}

void Server::Add(int bucket, int worker, int64_t step, Range leaves, Sum sum) {
  const int group = model_.topology().GroupOf(worker);
  Client& client = shares_.at(bucket).clients.at(group);
  if (step != client.step || leaves.first < 0 || leaves.size() < 1 ||
      leaves.end > model_.leaves()) {
    throw RunFailed("worker {} sent pieces {} to {} of step {}, but bucket {} is at step {}",
                    worker, leaves.first, leaves.end, step, bucket, client.step);
  }
  for (auto other = client.sums.begin(); other != client.sums.end();) {
    const bool is_left = leaves.first < other->first.first;
    const Range left = is_left ? leaves : other->first;
    const Range right = is_left ? other->first : leaves;
    if (!AreSiblings(left, right, model_.leaves())) {
      ++other;
      continue;
    }
    adder_.Add(sum.buffer, other->second.buffer);  // a + b and b + a have the same bits.
    Release(other->second);
    client.sums.erase(other);
    leaves = {left.first, right.end};
    other = client.sums.begin();
  }
  if (leaves.size() < model_.leaves()) {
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
  device_.Write(model_.rule().value().NumbersAt(client.step), rate_);
  share.has_previous = false;
  share.update->Enqueue({gradient.buffer, rate_, share.versions[0], share.versions[1], share.checks,
                         clipper_.factor()});
  const std::vector<float> checks = device_.Read(share.checks);
  Release(gradient);
  if (!AllFinite(checks)) {
    wire::Header header;
    header.mutable_divergence()->set_step(client.step);
    header.mutable_divergence()->set_group(group);
    return station_.mailbox.Send(kDriver, header);
  }
  std::swap(share.versions[0], share.versions[1]);
  share.has_previous = model_.topology().worker_groups == 1;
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
  const ClusterProto& cluster = model_.job().proto().cluster();
  for (auto& [other, client] : share.clients) {
    const bool too_stale =
        cluster.has_max_staleness() && client.step - share.step() > cluster.max_staleness();
    if (!too_stale && std::exchange(client.awaits_values, false)) Publish(bucket, other, false);
  }
  const bool due = outcome.publish && share.step() > share.saved_step &&
                   model_.buckets()[bucket].master == group_ && station_.SaveDue(share.step());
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

  const bool bfloat16 = !exact && model_.Bfloat16Wire();
  const int leader = group * model_.topology().group_size();
  Outbox::FrameSource source;
  for (int worker = leader; worker < leader + model_.active_per_group(); ++worker) {
    if (worker == station_.process) {
      deliver_locally_(values, share.values());
      continue;
    }
    if (!source && model_.topology().worker_groups == 1) {
      source = LendFrame(device_, share.values(), bfloat16);
    } else if (!source) {  // Another group may update the bucket while this frame waits.
      source = [frame = ToFrame(device_, share.values(), bfloat16)](bool /*wait*/) {
        return frame;
      };
    }
    station_.outbox.Post(worker, bucket, header, source);
  }
}

void Server::Save(int bucket) {
  Share& share = shares_.at(bucket);
  share.saved_step = share.step();
  SendVersion(station_.mailbox, device_, share.versions[0], kServers, share.floats, share.step());
  if (model_.saved_slots() == model_.slots()) return;
  wire::Header header;
  *header.mutable_state() = FloatsAt(kServers, model_.slots(), share.floats.first, share.step());
  station_.mailbox.Send(kDriver, header, ToFrame(share.outer_momentum));
}

}  // namespace lionet
