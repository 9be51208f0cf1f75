// The links between the driver and the agents of other hosts: tcp under CURVE, with heartbeats.
// They have a context of their own, so that no cipher work on tensors delays them.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "comm/agent.pb.h"
#include "comm/keys.h"

namespace lionet {

// The driver's end. A thread keeps the heartbeats up while the driver is busy or waits for a disk.
class AgentHub {
 public:
  struct News {
    int agent = 0;  // Numbered in the order of their joining.
    wire::AgentMessage message;
  };

  AgentHub(const std::string& ip, const wire::PortRange& ports, double patience_seconds);
  ~AgentHub();

  int port() const;
  JoinKey key() const;

  // An agent's news opens with `join`. It closes with `left`, also when the agent has been silent
  // for too long or is dropped for a malformed message. Never waits.
  std::optional<News> Receive();
  void Send(int agent, const wire::AgentMessage& message);

 private:
  class Switchboard;
  std::unique_ptr<Switchboard> switchboard_;
};

// An agent's end.
class DriverLink {
 public:
  // `address` is HOST:PORT, or several with commas between, of which the first to answer is taken.
  // Throws if the key is refused, or if nothing answers in `connect_seconds`.
  DriverLink(const std::string& address, const JoinKey& key, double connect_seconds);
  ~DriverLink();

  const std::string& driver_ip() const;

  void Send(const wire::AgentMessage& message);
  // Also sends the heartbeats, so it is to be called without a break. Throws if the driver is lost.
  std::optional<wire::AgentMessage> Receive(std::chrono::milliseconds patience);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lionet
