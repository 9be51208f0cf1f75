#include "simulation/network.h"

#include <glog/logging.h>

#include <algorithm>
#include <bit>
#include <string>

#include "comm/messages.pb.h"

namespace lionet {
namespace {

constexpr double kLongestDelaySeconds = 0.4;
// How long a sender bears with a broken link.
constexpr double kPatienceSeconds = 1;
// How many received messages a transport keeps, to deliver them again in a later generation.
constexpr int64_t kKeptMessages = 6;

Frame CopyOf(const Frame& frame) {
  const Frame copy(frame.bytes().size());
  std::ranges::copy(frame.bytes(), copy.bytes().begin());
  return copy;
}

}  // namespace

class Network::MemoryTransport : public Transport {
 public:
  MemoryTransport(Network& network, int process, int host, Owner owner)
      : network_(network),
        dice_(network.dice_),
        process_(process),
        host_(host),
        owner_(std::move(owner)),
        number_(static_cast<int>(network.ports_.size())),
        port_(network.ports_.emplace_back()) {}

  ~MemoryTransport() override {
    MemoryTransport::CloseLinks();
    port_.closed_at = now();
    port_.inbox.clear();
  }

  wire::Address Listen() override {
    wire::Address address;
    address.set_host(host_);
    address.set_ipc(std::to_string(number_));
    return address;
  }

  void Send(int process, const wire::Address& address, const std::string& header,
            const Frame& frame) override {
    const Mishap mishap = owner_.before_send();
    wire::Header parsed;
    CHECK(parsed.ParseFromString(header));
    if (std::exchange(generation_, parsed.generation()) < generation_) RepeatOldMessages();
    ++network_.counts_.messages;
    network_.counts_.bytes += std::ssize(header) + std::ssize(frame.bytes());
    if (parsed.has_gradient() || parsed.values().step() > 0) {
      Counts& counts = network_.counts_;
      ++counts.step_messages;
      counts.step_tensor_bytes += std::ssize(frame.bytes());
      counts.step_header_bytes += std::ssize(header);
      counts.buckets.insert(parsed.gradient().bucket());
    }

    Link& link = links_[process];
    Port* const port = &network_.ports_.at(std::stoi(address.ipc()));
    if (link.port != port && link.port != nullptr) Cut(link);
    if (link.port != port) link = {port};
    if (mishap == Mishap::kBreak) {
      Cut(link);
      link.broken_at = std::min(link.broken_at, now());
    }
    if (mishap == Mishap::kBreak || mishap == Mishap::kLoss) return;
    const double delay = mishap == Mishap::kDelay ? kLongestDelaySeconds
                         : dice_.OneIn(30)        ? 10 * network_.latency_
                                                  : network_.latency_;
    link.last_arrival = std::max(link.last_arrival, now() + dice_.UpTo(delay));
    network_.Deliver(
        *link.port, link.last_arrival,
        {{std::to_string(process_), header, frame}, number_, generation_, parsed.body_case()});
  }

  std::optional<Packet> Receive(std::chrono::milliseconds patience) override {
    const double deadline = now() + std::chrono::duration<double>(patience).count();
    const auto next_arrival = [&] {
      return port_.inbox.empty() ? HUGE_VAL : port_.inbox.begin()->first;
    };
    do {
      port_.waiting_fiber = network_.fibers_.current();
      owner_.wait(std::min(deadline, next_arrival()));
      port_.waiting_fiber = 0;
      if (next_arrival() <= now()) return TakeFirst();
    } while (now() < deadline);
    if (patience.count() > 0) CheckLinks();
    return std::nullopt;
  }

  void Reject(const std::string& fault) override { LOG(FATAL) << "a process sent " << fault; }

  bool SendDescriptors(int /*process*/, const wire::Address& address,
                       std::span<const int> descriptors) override {
    Port& port = network_.ports_.at(std::stoi(address.ipc()));
    if (port.closed_at <= now()) return false;
    std::vector<Descriptor> copies;
    for (const int descriptor : descriptors) copies.emplace_back(dup(descriptor));
    port.descriptors[process_] = std::move(copies);
    return true;
  }

  std::vector<Descriptor> TakeDescriptors(int process) override {
    return std::exchange(port_.descriptors[process], {});
  }

  void CloseLinks() override {
    port_.descriptors.clear();
    for (const auto& entry : std::exchange(links_, {})) Cut(entry.second);
  }

 private:
  struct Link {
    Port* port = nullptr;
    double last_arrival = 0;
    double broken_at = HUGE_VAL;
  };

  double now() const { return network_.fibers_.now(); }

  // The messages up to some point still arrive, but they borrow the sender's memory no more.
  void Cut(const Link& link) {
    const double point = now() + dice_.UpTo(2 * std::max(0.0, link.last_arrival - now()));
    auto& inbox = link.port->inbox;
    std::erase_if(inbox, [&](const auto& entry) {
      return entry.second.from == number_ && entry.first > point;
    });
    for (auto& [time, message] : inbox) {
      if (message.from == number_) message.packet.frame = CopyOf(message.packet.frame);
    }
  }

  Packet TakeFirst() {
    InFlight message = std::move(port_.inbox.extract(port_.inbox.begin()).mapped());
    message.packet.frame = CopyOf(message.packet.frame);
    Counts& counts = network_.counts_;
    counts.stale += message.generation < generation_ ? 1 : 0;
    for (const uint64_t word : {std::bit_cast<uint64_t>(now()), static_cast<uint64_t>(number_),
                                static_cast<uint64_t>(message.kind)}) {
      counts.digest = (counts.digest ^ word) * 0x100000001B3;
    }
    // A Control may outlast generations, and no real link would deliver it twice.
    if (message.kind != wire::Header::kControl) {
      kept_[dice_.Below(kKeptMessages)] = {message.packet, -1, message.generation, message.kind};
    }
    return std::move(message.packet);
  }

  // As from a process that was only thought dead, at any moment of the new generation.
  void RepeatOldMessages() {
    for (const auto& [slot, message] : kept_) {
      if (message.generation >= generation_) continue;
      network_.Deliver(port_, now() + dice_.Scale(200 * network_.latency_, 8), message);
    }
  }

  void CheckLinks() {
    for (const auto& [process, link] : links_) {
      if (std::min(link.broken_at, link.port->closed_at) + kPatienceSeconds > now()) continue;
      ++network_.counts_.failed_links;
      throw LinkFailed("the link to ", process, " broke");
    }
  }

  Network& network_;
  Dice& dice_;
  int process_;
  int host_;
  Owner owner_;
  int number_;
  Port& port_;
  int generation_ = 0;  // Of the last message that it sent.
  std::map<int, Link> links_;
  std::map<int64_t, InFlight> kept_;
};

std::unique_ptr<Transport> Network::Open(int process, int host, Owner owner) {
  return std::make_unique<MemoryTransport>(*this, process, host, std::move(owner));
}

void Network::Deliver(Port& port, double time, InFlight message) {
  if (port.closed_at <= fibers_.now()) return;
  port.inbox.emplace(time, std::move(message));
  if (port.waiting_fiber != 0) fibers_.WakeBy(port.waiting_fiber, time);
}

}  // namespace lionet
