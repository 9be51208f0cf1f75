#include "comm/outbox.h"

#include <utility>

namespace lionet {

void Outbox::Post(int process, int priority, wire::Header header, FrameSource source) {
  Peer& peer = peers_[process];
  peer.waiting.emplace(priority, Waiting{std::move(header), std::move(source)});
  Flush(process, peer, false);
}

void Outbox::Post(int process, int priority, wire::Header header, const Frame& frame) {
  Post(process, priority, std::move(header), [frame](bool /*wait*/) { return frame; });
}

void Outbox::Flush(bool wait) {
  for (auto& [process, peer] : peers_) Flush(process, peer, wait);
}

// Backward makes the front layers last, so a frame that is not ready must not hold up the others.
void Outbox::Flush(int process, Peer& peer, bool wait) {
  for (const bool patient : {false, wait}) {
    auto next = peer.waiting.begin();
    while (next != peer.waiting.end() && peer.unacknowledged < kWindowBytes) {
      const std::optional<Frame> frame = next->second.source(patient);
      if (!frame) {
        ++next;
        continue;
      }
      peer.unacknowledged += frame->bytes().size();
      endpoint_.Send(process, std::move(next->second.header), *frame);
      next = peer.waiting.erase(next);
    }
  }
}

void Outbox::Acknowledge(const Message& message) {
  uint64_t& owed = peers_[message.header.sender()].owed;
  owed += message.frame.bytes().size();
  if (owed < kWindowBytes / 8) return;  // Small frames share one message of credit.
  wire::Header header;
  header.set_credit(std::exchange(owed, 0));
  endpoint_.Send(message.header.sender(), header);
}

void Outbox::OnCredit(const Message& message) {
  Peer& peer = peers_[message.header.sender()];
  peer.unacknowledged -= message.header.credit();
  Flush(message.header.sender(), peer, false);
}

}  // namespace lionet
