// A process's ZeroMQ sockets: one that receives from all, and one to each process that it writes
// to.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "comm/messages.pb.h"

namespace zmq {
class message_t;  // NOLINT(readability-identifier-naming)
}  // namespace zmq

namespace lionet {

// Processes are numbered: the workers from 0, then any separate servers.
inline constexpr int kDriver = -1;

// The most floats in one frame of parameters, state or gradients: 2 MiB. Smaller frames cost more
// calls; larger ones start later, and fall out of cache between their sum and their update.
inline constexpr int64_t kFrameFloats = int64_t{1} << 19;

// Raw bytes beside a header. Copies, and the messages that carry it, share its memory, so it is
// filled before it is first sent. It may lie at any address: copy from it, and do not cast it.
class Frame {
 public:
  explicit Frame(size_t bytes = 0);
  // Without a copy. The bytes must not change until `owner` is released, which may be on any
  // thread.
  Frame(std::span<const std::byte> bytes, std::shared_ptr<const void> owner);

  std::span<std::byte> bytes() const;

 private:
  friend class Mailbox;
  std::shared_ptr<zmq::message_t> message_;
};

struct Letter {
  wire::Header header;
  Frame frame;
};

// Used from one thread. Letters from one process arrive in the order in which they were sent.
class Mailbox {
 public:
  Mailbox(int self, const std::string& address);
  ~Mailbox();

  void Connect(int process, const std::string& address);

  // Never waits: what the peer has not yet taken is queued. An Outbox bounds that queue.
  void Send(int process, wire::Header header, const Frame& frame = Frame());

  // Nothing if the time passes, or a signal arrives, first.
  std::optional<Letter> Receive(std::chrono::milliseconds patience);

 private:
  struct Sockets;
  int self_;
  std::unique_ptr<Sockets> sockets_;
};

}  // namespace lionet
