#include "train/server.h"

#include <glog/logging.h>

#include <cmath>
#include <limits>

#include "train/frames.h"

namespace lionet {

int64_t Server::Share::step() const {
  int64_t least = std::numeric_limits<int64_t>::max();
  for (const auto& client : clients) least = std::min(least, client.second.step);
  return least;
}

Server::Server(Station& station, int number)
    : station_(station),
      model_(station.model),
      device_(station.device),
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
  }
}

void Server::LoadState(const Letter& letter) {
  for (const auto& [bucket, share] : shares_) {
    if (share.floats.first != letter.header.state().first()) continue;
    LoadIntoVersion(device_, letter, share.versions[0], share.floats);
  }
}

void Server::Begin(int64_t step) {
  const int clients = model_.topology().clients_per_server_group();
  for (auto& [bucket, share] : shares_) {
    share.updates = 0;
    share.saved_step = step;
    if (model_.topology().server_groups > 1) {
      share.reconciler.emplace(station_, bucket, group_, share.values());
    }
    for (int group = group_ * clients; group < (group_ + 1) * clients; ++group) {
      share.clients[group] = {step, 0, 0, {}};
      Publish(bucket, group, true);
    }
  }
}

void Server::SaveLastState() {
  for (auto& [bucket, share] : shares_) {
    if (!share.reconciler || share.reconciler->Finish(share.values()).finished) Save(bucket);
  }
}

void Server::OnGradient(const Letter& letter) {
  const wire::Gradient& gradient = letter.header.gradient();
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
  CHECK_EQ(step, client.step) << "bucket " << bucket;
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
  Update(bucket, group, sum.buffer);
  Release(sum);
}

void Server::Update(int bucket, int group, Buffer gradient) {
  Share& share = shares_.at(bucket);
  Client& client = share.clients.at(group);
  device_.Write(model_.rule().value().NumbersAt(client.step), rate_);
  share.update->Enqueue({gradient, rate_, share.versions[0], share.versions[1], share.checks});
  for (const float check : device_.Read(share.checks)) {
    if (!std::isfinite(check)) throw Diverged(client.step, "a parameter");
  }
  std::swap(share.versions[0], share.versions[1]);
  client.staleness = share.updates++ - client.updates_seen;
  ++client.step;
  Act(bucket, group,
      share.reconciler ? share.reconciler->AfterUpdate(client.step, share.values())
                       : Reconciler::Outcome{.publish = true});
}

void Server::Act(int bucket, int group, Reconciler::Outcome outcome) {
  Share& share = shares_.at(bucket);
  share.updates += outcome.foreign_updates;
  if (outcome.publish) Publish(bucket, group, false);
  const bool due = outcome.publish && share.step() > share.saved_step &&
                   model_.buckets()[bucket].master == group_ && CheckpointDue(model_, share.step());
  if (due || outcome.finished) Save(bucket);
}

void Server::Publish(int bucket, int group, bool exact) {
  Share& share = shares_.at(bucket);
  Client& client = share.clients.at(group);
  client.updates_seen = share.updates;
  wire::Header header;
  wire::Values& values = *header.mutable_values();
  values.set_generation(station_.generation);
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
}

}  // namespace lionet
