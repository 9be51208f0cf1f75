// The links between the driver and the agents of other hosts: tcp under CURVE, with heartbeats.
// They have a context of their own, so that no cipher work on tensors delays them.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include "base/stopwatch.h"
#include "comm/agent.pb.h"
#include "comm/sockets.h"

namespace lionet {

// The driver's end. A thread keeps the heartbeats up while the driver is busy or waits for a disk.
class AgentHub {
 public:
  struct News {
    int agent = 0;  // Numbered in the order of their joining.
    wire::AgentMessage message;
  };

  AgentHub(const std::string& ip, const wire::PortRange& ports, double patience_seconds);

  int port() const { return port_; }
  JoinKey key() const { return {driver_keys_.public_key, agent_keys_.secret_key}; }

  // An agent's news opens with `join`. It closes with `left`, also when the agent has been silent
  // for too long or is dropped for a malformed message. Never waits.
  std::optional<News> Receive();
  void Send(int agent, const wire::AgentMessage& message);

 private:
  struct Peer {
    int agent = 0;
    AwakeWatch silence{};
  };

  void Attend();
  void Take(const std::vector<zmq::message_t>& parts);
  void Drop(const std::string& route, const std::string& reason);
  void Reply(const std::string& route, const wire::AgentMessage& message);

  double patience_seconds_;
  KeyPair driver_keys_ = NewKeyPair();
  KeyPair agent_keys_ = NewKeyPair();
  zmq::context_t context_;
  Gate gate_;
  int port_ = 0;

  std::mutex mutex_;  // The two threads share all that follows.
  zmq::socket_t socket_;
  std::map<std::string, Peer> peers_;  // By route.
  int joined_ = 0;
  std::deque<News> news_;
  Stopwatch since_beat_;
  std::jthread thread_;
};

// An agent's end.
class DriverLink {
 public:
  // `address` is HOST:PORT, or several with commas between, of which the first to answer is taken.
  // Throws if the key is refused, or if nothing answers in `connect_seconds`.
  DriverLink(const std::string& address, const JoinKey& key, double connect_seconds);

  const std::string& driver_ip() const { return link_->ip; }

  void Send(const wire::AgentMessage& message);
  // Also sends the heartbeats, so it is to be called without a break. Throws if the driver is lost.
  std::optional<wire::AgentMessage> Receive(std::chrono::milliseconds patience);

 private:
  // A try at one of the driver's addresses.
  struct Attempt : WatchedSocket {
    using WatchedSocket::WatchedSocket;
    void Update();

    std::string ip;
    bool admitted = false;
    bool closed = false;
  };

  zmq::context_t context_;
  std::unique_ptr<Attempt> link_;
  double patience_seconds_;
  int descriptor_ = -1;  // Of the connection.
  AwakeWatch silence_;
  Stopwatch since_beat_;
};

}  // namespace lionet
