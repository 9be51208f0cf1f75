// A process's end of the links to all others. Above its Transport, it numbers the messages of each
// link, checks their headers, and refuses those of an earlier generation.
#pragma once

#include <map>

#include "comm/messages.pb.h"
#include "comm/transport.h"

namespace lionet {

// The most floats in one frame of parameters, state or gradients: 2 MiB. Smaller frames cost more
// calls; larger ones start later, and fall out of cache between their sum and their update.
inline constexpr int64_t kFrameFloats = int64_t{1} << 19;

struct Message {
  wire::Header header;
  Frame frame;
};

// Used from one thread. Messages from one process arrive in the order in which they were sent, and
// with none missing between them.
class Endpoint {
 public:
  explicit Endpoint(const wire::Ticket& ticket, const OpenTransport& open = OpenZmqTransport)
      : process_(ticket.number()), transport_(open(ticket)) {}

  wire::Address Listen() { return transport_->Listen(); }

  // The link is made with the first message of each generation. Until then the address may change.
  void Connect(int process, const wire::Address& address);
  const wire::Address& address(int process) const { return addresses_.at(process); }

  // Fences off all that went before: what is still queued is dropped, and messages of earlier
  // generations are refused from now on. The driver calls it; any other endpoint follows on getting
  // the driver's next message.
  void OpenGeneration(int generation);
  int generation() const { return generation_; }

  // Never waits: what the peer has not yet taken is queued. An Outbox bounds that queue.
  void Send(int process, wire::Header header, const Frame& frame = Frame());

  // Nothing if the time passes, or a signal arrives, first. A peer that sends something malformed
  // is told so, and heard no more. Throws LinkFailed on a gap in a peer's messages or, after a wait
  // in vain, if one of this endpoint's links has failed.
  std::optional<Message> Receive(std::chrono::milliseconds patience);

  // As for a Transport.
  bool SendDescriptors(int process, std::span<const int> descriptors) {
    return transport_->SendDescriptors(process, address(process), descriptors);
  }
  std::vector<Descriptor> TakeDescriptors(int process) {
    return transport_->TakeDescriptors(process);
  }

 private:
  bool IsCurrent(const wire::Header& header);

  int process_;
  std::unique_ptr<Transport> transport_;
  int generation_ = 0;
  // By process. The counts are of this generation's messages.
  std::map<int, wire::Address> addresses_;
  std::map<int, uint64_t> sent_;
  std::map<int, uint64_t> received_;
};

// Whether the header has a body, and its steps and counts are such as a job can have, so that
// arithmetic on them is safe. An Endpoint lets no other through.
bool IsSound(const wire::Header& header);

}  // namespace lionet
