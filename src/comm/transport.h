// What carries messages between a job's processes, beneath an Endpoint. It knows nothing of what
// they say, nor of generations. ZeroMQ is one; the tests have another, in memory.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/descriptor.h"
#include "comm/control.pb.h"
#include "lionet/error.h"

namespace lionet {

// Processes are numbered: the workers from 0, then any separate servers.
inline constexpr int kDriver = -1;

// The most that a header or a frame may hold. The largest header carries the job's text.
inline constexpr size_t kMaxPartBytes = size_t{8} << 20;

// Raw bytes beside a header. Copies, and the messages that carry it, share its memory, so it is
// filled before it is first sent. It may lie at any address: copy from it, and do not cast it.
class Frame {
 public:
  explicit Frame(size_t bytes = 0) : start_(new std::byte[bytes]), size_(bytes) {}
  // Without a copy. The bytes must not change until `owner` is released, which may be on any
  // thread.
  Frame(std::span<const std::byte> bytes, const std::shared_ptr<const void>& owner)
      : start_(owner, const_cast<std::byte*>(bytes.data())), size_(bytes.size()) {}

  std::span<std::byte> bytes() const { return {start_.get(), size_}; }

 private:
  std::shared_ptr<std::byte[]> start_;
  size_t size_;
};

// The link to or from a process has broken, or cannot be made.
class LinkFailed : public Error {
 public:
  // The error's text is `before`, the process's name, and `after`.
  LinkFailed(const std::string& before, int process, const std::string& after);

  int process() const { return process_; }

 private:
  int process_;
};

// A link keeps the order of its messages, but may lose some when it breaks.
class Transport {
 public:
  struct Packet {
    std::string sender;  // Its process number, as far as the transport has proved it.
    std::string header;
    Frame frame;
  };

  virtual ~Transport() = default;

  virtual wire::Address Listen() = 0;
  // Never waits. It makes a link to the process, unless it has one to that address.
  virtual void Send(int process, const wire::Address& address, const std::string& header,
                    const Frame& frame) = 0;
  // Nothing if the time passes, or a signal arrives, first. After a wait in vain, it throws
  // LinkFailed if one of the links that it sends on has failed.
  virtual std::optional<Packet> Receive(std::chrono::milliseconds patience) = 0;
  // Tells the sender of the last packet of its fault, and hears no more on that link.
  virtual void Reject(const std::string& fault) = 0;
  // Closes the links that it sends on. What is still queued on them may be lost.
  virtual void CloseLinks() = 0;

  // Gives a process of this host copies of open files, such as shared memory. It never waits, and
  // returns false if they cannot go, as by default.
  virtual bool SendDescriptors(int /*process*/, const wire::Address& /*address*/,
                               std::span<const int> /*descriptors*/) {
    return false;
  }
  // Those that the process has sent last. They are here once a later message of it is.
  virtual std::vector<Descriptor> TakeDescriptors(int /*process*/) { return {}; }
};

using OpenTransport = std::function<std::unique_ptr<Transport>(const wire::Ticket&)>;

// Links are ipc within a host and tcp, under CURVE, between hosts. It opens no tcp port unless the
// ticket has an ip.
std::unique_ptr<Transport> OpenZmqTransport(const wire::Ticket& ticket);

}  // namespace lionet
