#include "train/server.h"

#include <glog/logging.h>

#include <cmath>

#include "base/fail.h"
#include "train/frames.h"

namespace lionet {

Server::Server(const Model& model, int rank, Device& device, Mailbox& mailbox)
    : model_(model),
      rank_(rank),
      device_(device),
      mailbox_(mailbox),
      adder_(device),
      rate_(device.Allocate(sizeof(float))) {
  for (int index = 0; index < std::ssize(model.buckets()); ++index) {
    const Bucket& bucket = model.buckets()[index];
    if (bucket.server != rank) continue;
    const uint64_t bytes = bucket.floats.size() * sizeof(float);
    Share& share = shares_[index];
    share.floats = bucket.floats;
    share.versions[0] = device.Allocate(bytes * model.slots());
    if (!model.rule()) continue;
    share.versions[1] = device.Allocate(bytes * model.slots());
    const Graph update = model.rule()->BuildGraph(model.table(), kServers, bucket.floats, false);
    share.checks = device.Allocate(CheckBytes(update));
    share.update = std::make_unique<Program>(device, update);
    adder_.Prepare(bytes);
  }
}

Buffer Server::Version(const Share& share, int64_t step) const {
  return share.versions[(step - first_step_) % 2];
}

void Server::LoadState(const Letter& letter) {
  for (const auto& [bucket, share] : shares_) {
    if (share.floats.first != letter.header.state().first()) continue;
    LoadIntoVersion(device_, letter, share.versions[0], share.floats);
  }
}

void Server::Begin(int64_t step) {
  first_step_ = step;
  for (auto& [bucket, share] : shares_) {
    share.step = step;
    Publish(bucket);
  }
}

void Server::SaveState() {
  for (const auto& [bucket, share] : shares_) {
    SendVersion(mailbox_, device_, Version(share, share.step), kServers, share.floats, share.step);
  }
}

void Server::OnGradient(const Letter& letter) {
  const wire::Gradient& gradient = letter.header.gradient();
  const uint64_t bytes = shares_.at(gradient.bucket()).floats.size() * sizeof(float);
  std::vector<Buffer>& spare = pool_[bytes];
  if (spare.empty()) spare.push_back(device_.Allocate(bytes));
  const Buffer buffer = spare.back();
  spare.pop_back();
  FromFrame(device_, letter.frame, buffer);
  Add(gradient.bucket(), gradient.step(), {gradient.first_leaf(), gradient.end_leaf()},
      {buffer, true});
}

void Server::OnLocalGradient(int bucket, int64_t step, Range leaves, Buffer gradient) {
  Add(bucket, step, leaves, {gradient, false});
}

void Server::Release(const Sum& sum) {
  if (sum.pooled) pool_[sum.buffer.size].push_back(sum.buffer);
}

void Server::Add(int bucket, int64_t step, Range leaves, Sum sum) {
  Share& share = shares_.at(bucket);
  CHECK_EQ(step, share.step) << "bucket " << bucket;
  for (auto other = share.sums.begin(); other != share.sums.end();) {
    const Range left = std::min(other->first, leaves);
    const Range right = std::max(other->first, leaves);
    if (!AreSiblings(left, right, model_.leaves())) {
      ++other;
      continue;
    }
    adder_.Add(sum.buffer, other->second.buffer);  // a + b and b + a have the same bits.
    Release(other->second);
    share.sums.erase(other);
    leaves = {left.first, right.end};
    other = share.sums.begin();
  }
  if (leaves.size() < model_.leaves()) {
    share.sums[leaves] = sum;
    return;
  }
  Update(bucket, sum.buffer);
  Release(sum);
}

void Server::Update(int bucket, Buffer gradient) {
  Share& share = shares_.at(bucket);
  const float rate = model_.rule()->Rate(share.step);
  device_.backend().Upload(std::as_bytes(std::span(&rate, 1)), rate_);
  share.update->Enqueue(
      {gradient, rate_, Version(share, share.step), Version(share, share.step + 1), share.checks});
  for (const float check : device_.Read(share.checks)) {
    if (!std::isfinite(check)) throw Diverged(share.step, "a parameter");
  }
  ++share.step;
  Publish(bucket);
  if (CheckpointDue(model_, share.step)) {
    SendVersion(mailbox_, device_, Version(share, share.step), kServers, share.floats, share.step);
  }
}

void Server::Publish(int bucket) {
  const Share& share = shares_.at(bucket);
  const Buffer values = Floats(Version(share, share.step), 0, share.floats.size());
  wire::Header header;
  *header.mutable_values() = FloatsAt(kServers, 0, share.floats.first, share.step);
  const int self = model_.topology().ServerProcess(rank_);
  const Frame frame = ToFrame(device_, values);
  for (int worker = 0; worker < model_.active_workers(); ++worker) {
    if (worker != self) mailbox_.Send(worker, header, frame);
  }
  if (deliver_locally_) deliver_locally_(bucket, share.step, values);
}

}  // namespace lionet
