// A process's ZeroMQ sockets: one that receives from all, and one that writes to all. Links are ipc
// within a host and tcp, under CURVE, between hosts. Each knows which process is at its other end.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "comm/messages.pb.h"
#include "lionet/error.h"

namespace zmq {
class message_t;  // NOLINT(readability-identifier-naming)
}  // namespace zmq

namespace lionet {

// Processes are numbered: the workers from 0, then any separate servers.
inline constexpr int kDriver = -1;

// The most floats in one frame of parameters, state or gradients: 2 MiB. Smaller frames cost more
// calls; larger ones start later, and fall out of cache between their sum and their update.
inline constexpr int64_t kFrameFloats = int64_t{1} << 19;

// The most that a header or a frame may hold. The largest header carries the job's text.
inline constexpr size_t kMaxPartBytes = size_t{8} << 20;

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
  friend class Endpoint;
  std::shared_ptr<zmq::message_t> message_;
};

struct Message {
  wire::Header header;
  Frame frame;
};

// The link to or from a process has broken, or cannot be made.
class LinkFailed : public Error {
 public:
  LinkFailed(int process, const Error& error) : Error(error), process_(process) {}

  int process() const { return process_; }

 private:
  int process_;
};

// Used from one thread. Messages from one process arrive in the order in which they were sent, and
// with none missing between them.
class Endpoint {
 public:
  explicit Endpoint(const wire::Ticket& ticket);
  ~Endpoint();

  // Opens no tcp port unless the ticket has an ip.
  wire::Address Listen();

  // The link is made with the first message of each generation. Until then the address may change.
  void Connect(int process, const wire::Address& address);

  // Fences off all that went before: what is still queued is dropped, and messages of earlier
  // generations are refused from now on. The driver calls it; any other endpoint follows on getting
  // the driver's next message.
  void OpenGeneration(int generation);
  int generation() const;

  // Never waits: what the peer has not yet taken is queued. An Outbox bounds that queue.
  void Send(int process, wire::Header header, const Frame& frame = Frame());

  // Nothing if the time passes, or a signal arrives, first. A peer that sends something malformed
  // is told so, and heard no more. Throws LinkFailed on a gap in a peer's messages or, after a wait
  // in vain, if one of this endpoint's links has failed.
  std::optional<Message> Receive(std::chrono::milliseconds patience);

 private:
  struct Sockets;
  std::unique_ptr<Sockets> sockets_;
};

// Whether the header has a body, and its steps and counts are such as a job can have, so that
// arithmetic on them is safe. An Endpoint lets no other through.
bool IsSound(const wire::Header& header);

// A process may need two descriptors for each peer, which passes the usual soft limit of 1024.
void RaiseDescriptorLimit();

}  // namespace lionet
