// What all of Lionet's ZeroMQ sockets have in common: their options, who is let in, and news of
// their links.
#pragma once

#include <cerrno>
#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <vector>
#include <zmq.hpp>

#include "base/fail.h"
#include "comm/control.pb.h"
#include "comm/keys.h"

namespace lionet {

// A peer that announces a larger part is disconnected before any memory is taken for it.
zmq::socket_t OpenSocket(zmq::context_t& context, zmq::socket_type type, size_t max_part_bytes);

// Any ZeroMQ call may be interrupted by a signal, even one that does not wait.
template <typename Call>
auto Retrying(const Call& call) {
  for (;;) {
    try {
      return call();
    } catch (const zmq::error_t& error) {
      if (error.num() != EINTR) throw RunFailed("ZeroMQ: {}", error.what());
    }
  }
}

// All parts of the next message, or none if no message waits.
std::vector<zmq::message_t> ReceiveParts(zmq::socket_t& socket);

// Whether a message waits, by the time that `patience` has passed or a signal has come.
bool AwaitMessage(zmq::socket_t& socket, std::chrono::milliseconds patience);

// One message of several parts. A ROUTER's first is the route; it is lost if that peer has gone.
void SendParts(zmq::socket_t& socket, std::initializer_list<std::string_view> first_parts,
               zmq::message_t last_part);

// These hold for the socket's later binds or connects; each keeps what was set at its own time.
// `domain` is what the Gate is told. Without a Gate in the context, nobody is admitted.
void ServeCurve(zmq::socket_t& socket, const std::string& domain, const std::string& secret_key);
void ServePassword(zmq::socket_t& socket, const std::string& domain);
void UseCurve(zmq::socket_t& socket, const KeyPair& own, const std::string& server_key);
void UsePassword(zmq::socket_t& socket, const std::string& user, const std::string& password);

// On a free port of the range or, if that is empty, of the system's choice. Returns the port.
int ListenOnTcp(zmq::socket_t& socket, const std::string& ip, const wire::PortRange& ports);
std::string TcpEndpoint(const std::string& ip, int port);

// Rules on every connection to a context's listening sockets, by ZeroMQ's authentication protocol
// (ZAP). It has a thread, so that a handshake does not wait for a step to end.
class Gate {
 public:
  struct Visitor {
    std::string domain;
    std::string public_key;  // Under CURVE, which has proved that it holds the secret half.
    std::string user;        // Otherwise, this and the password.
    std::string password;
  };
  // The name under which the visitor is admitted, if it is.
  using Judge = std::function<std::optional<std::string>(const Visitor&)>;

  Gate(zmq::context_t& context, Judge judge);
  // Shuts the context down.
  ~Gate();

  // The name of the peer that a received part came from.
  static std::string NameOf(const zmq::message_t& part);

 private:
  void Answer(const std::vector<zmq::message_t>& request);

  zmq::context_t& context_;
  Judge judge_;
  zmq::socket_t socket_;
  std::thread thread_;
};

// A socket, with news of what becomes of its outgoing connections, which ZeroMQ retries in silence.
class WatchedSocket {
 public:
  enum class News { kAdmitted, kRefused, kClosed };
  struct Event {
    News news;
    std::string url;
  };

  WatchedSocket(zmq::context_t& context, zmq::socket_type type, size_t max_part_bytes);
  // ZeroMQ's thread would block on news for nobody.
  ~WatchedSocket() { zmq_socket_monitor(socket.handle(), nullptr, 0); }

  std::optional<Event> NextEvent();

  zmq::socket_t socket;

 private:
  zmq::socket_t events_;
};

}  // namespace lionet
