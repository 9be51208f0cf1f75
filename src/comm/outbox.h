// Flow control and priorities for the tensors between workers and servers. ZeroMQ has neither: its
// queues count messages, and are first in, first out. So frames wait here, by priority, and only a
// window of bytes is ever in ZeroMQ's hands for one peer. The peer returns credit for what it
// takes.
#pragma once

#include <cstdint>
#include <map>

#include "comm/endpoint.h"

namespace lionet {

class Outbox {
 public:
  // Credit comes back behind the peer's own frames, and only when it reads its messages. At 1
  // Gbit/s, a window of 8 MiB, with its sharper priorities, made a step 6% slower than this one.
  static constexpr uint64_t kWindowBytes = 64 << 20;

  explicit Outbox(Endpoint& endpoint) : endpoint_(endpoint) {}

  // The lowest `priority` leaves first; equal ones keep their order.
  void Post(int process, int priority, wire::Header header, const Frame& frame);

  // For a new generation.
  void Clear() { peers_.clear(); }

  // For each message from another process's Outbox, once it has been dealt with.
  void Acknowledge(const Message& message);
  void OnCredit(const Message& message);

 private:
  struct Peer {
    std::multimap<int, Message> waiting;
    uint64_t unacknowledged = 0;  // Of the bytes sent to it.
    uint64_t owed = 0;            // Credit for bytes taken from it.
  };

  // Sends what the window allows.
  void Flush(int process, Peer& peer);

  Endpoint& endpoint_;
  std::map<int, Peer> peers_;
};

}  // namespace lionet
