// Transports in memory. Like ZeroMQ's links, each link keeps its own order and no other, reads a
// frame's bytes at the last moment, and loses some of what is queued on it when it closes.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string_view>
#include <vector>

#include "comm/transport.h"
#include "simulation/dice.h"
#include "simulation/fibers.h"

namespace lionet {

class Network {
 public:
  // What befalls one message.
  enum class Mishap {
    kNone,
    kDelay,  // It holds up its link for far longer than a step takes.
    kLoss,   // It vanishes, and the sender is not told.
    kBreak,  // It vanishes with all that is in flight on its link, which the sender finds broken.
  };

  // The process that a transport belongs to. Either call throws if that has been killed.
  struct Owner {
    // Lets other processes run, at most until that time.
    std::function<void(double until)> wait;
    std::function<Mishap()> before_send;
  };

  struct Counts {
    int64_t messages = 0;
    int64_t bytes = 0;
    int64_t stale = 0;         // Messages of an earlier generation that reached an endpoint.
    int64_t failed_links = 0;  // Those that a sender was told of.
    uint64_t digest = 0;       // Of who received what kind of message, and when.
    // Of gradients, and of the values that they lead to.
    int64_t step_messages = 0;
    int64_t step_tensor_bytes = 0;
    int64_t step_header_bytes = 0;
    std::set<int> buckets;
  };

  // A message usually takes up to `latency` seconds.
  Network(Fibers& fibers, Dice& dice, double latency)
      : fibers_(fibers), dice_(dice), latency_(latency) {}

  // `host` is the one that its address names.
  std::unique_ptr<Transport> Open(int process, int host, Owner owner);
  const Counts& counts() const { return counts_; }

 private:
  class MemoryTransport;

  struct InFlight {
    Transport::Packet packet;
    int from = 0;  // A port, or -1 for a copy of an old message.
    int generation = 0;
    int kind = 0;
  };
  // Where one transport listens. Its number is its address.
  struct Port {
    std::multimap<double, InFlight> inbox;               // By the time of arrival.
    std::map<int, std::vector<Descriptor>> descriptors;  // By sender.
    int waiting_fiber = 0;
    double closed_at = HUGE_VAL;
  };

  void Deliver(Port& port, double time, InFlight message);

  Fibers& fibers_;
  Dice& dice_;
  double latency_;
  std::deque<Port> ports_;
  Counts counts_;
};

}  // namespace lionet
