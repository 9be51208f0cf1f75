#include "train/exchange.h"

#include <algorithm>

#include "train/frames.h"

namespace lionet {

Exchange::Exchange(const Model& model, int worker, Device& device, Mailbox& mailbox, Server* server,
                   ServeMail serve_mail)
    : model_(model),
      worker_(worker),
      device_(device),
      mailbox_(mailbox),
      server_(server),
      serve_mail_(std::move(serve_mail)),
      values_(device.Allocate(model.table().BlockSize(kServers) * sizeof(float))),
      steps_(model.buckets().size(), -1) {
  if (server == nullptr) return;
  server->DeliverLocally([this](int bucket, int64_t step, Buffer values) {
    device_.backend().Copy(values, Floats(values_, model_.buckets()[bucket].floats));
    steps_[bucket] = step;
  });
}

// New values can go straight in: the server made them from this worker's gradient, which left only
// after the last use of the old ones.
void Exchange::OnValues(const Letter& letter) {
  const std::vector<Bucket>& buckets = model_.buckets();
  const auto bucket = std::ranges::partition_point(buckets, [&](const Bucket& candidate) {
    return candidate.floats.first < letter.header.values().first();
  });
  steps_.at(bucket - buckets.begin()) = letter.header.values().step();
  FromFrame(device_, letter.frame, Floats(values_, bucket->floats));
}

void Exchange::OnActivation(Letter letter) {
  activations_[{letter.header.sender(), letter.header.activation().value()}].push_back(
      std::move(letter.frame));
}

void Exchange::AwaitValues(int bucket, int64_t step) {
  while (steps_[bucket] < step) serve_mail_(true);
}

void Exchange::AwaitAllValues(int64_t step) {
  for (int bucket = 0; bucket < std::ssize(steps_); ++bucket) AwaitValues(bucket, step);
}

void Exchange::PushGradient(int bucket, int64_t step, Range leaves, Buffer gradient) {
  const int process = model_.topology().ServerProcess(model_.buckets()[bucket].server);
  if (process == worker_) {
    server_->OnLocalGradient(bucket, step, leaves, gradient);
  } else {
    wire::Header header;
    wire::Gradient& message = *header.mutable_gradient();
    message.set_step(step);
    message.set_bucket(bucket);
    message.set_first_leaf(static_cast<int>(leaves.first));
    message.set_end_leaf(static_cast<int>(leaves.end));
    mailbox_.Send(process, header, ToFrame(device_, gradient));
  }
  serve_mail_(false);
}

void Exchange::Transfer(const Program::Transfer& transfer) {
  if (transfer.outgoing) {
    wire::Header header;
    header.mutable_activation()->set_value(transfer.value);
    mailbox_.Send(transfer.peer, header, ToFrame(device_, transfer.buffer));
    return;
  }
  std::deque<Frame>& arrived = activations_[{transfer.peer, transfer.value}];
  while (arrived.empty()) serve_mail_(true);
  FromFrame(device_, arrived.front(), transfer.buffer);
  arrived.pop_front();
}

}  // namespace lionet
