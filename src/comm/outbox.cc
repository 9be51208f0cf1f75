#include "comm/outbox.h"

#include <utility>

namespace lionet {

void Outbox::Post(int process, int priority, wire::Header header, const Frame& frame) {
  Peer& peer = peers_[process];
  peer.waiting.emplace(priority, Message{std::move(header), frame});
  Flush(process, peer);
}

void Outbox::Flush(int process, Peer& peer) {
  while (!peer.waiting.empty() && peer.unacknowledged < kWindowBytes) {
    Message next = std::move(peer.waiting.extract(peer.waiting.begin()).mapped());
    peer.unacknowledged += next.frame.bytes().size();
    endpoint_.Send(process, std::move(next.header), next.frame);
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
  Flush(message.header.sender(), peer);
}

}  // namespace lionet
