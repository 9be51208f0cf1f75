#include "comm/sockets.h"

#include <glog/logging.h>

#include <array>
#include <cstring>

namespace lionet {
namespace {

void SetDomain(zmq::socket_t& socket, const std::string& domain) {
  socket.set(zmq::sockopt::zap_domain, domain);
  // Without it, a socket that finds no Gate admits everyone. zmq.h hides the name as a draft, but
  // every build takes the number.
  constexpr int kZapEnforceDomain = 93;
  const int enforce = 1;
  CHECK_EQ(zmq_setsockopt(socket.handle(), kZapEnforceDomain, &enforce, sizeof enforce), 0);
}

}  // namespace

zmq::socket_t OpenSocket(zmq::context_t& context, zmq::socket_type type, size_t max_part_bytes) {
  zmq::socket_t socket(context, type);
  // The marks count messages, not bytes, and a ROUTER at its mark drops what is sent.
  socket.set(zmq::sockopt::sndhwm, 0);
  socket.set(zmq::sockopt::rcvhwm, 0);
  // The default would wait for ever, at exit, for a peer that is dead.
  socket.set(zmq::sockopt::linger, 0);
  socket.set(zmq::sockopt::maxmsgsize, static_cast<int64_t>(max_part_bytes));
  socket.set(zmq::sockopt::backlog, 4096);  // All peers connect in the same step.
  return socket;
}

std::vector<zmq::message_t> ReceiveParts(zmq::socket_t& socket) {
  std::vector<zmq::message_t> parts;
  do {
    zmq::message_t part;
    if (!Retrying([&] { return socket.recv(part, zmq::recv_flags::dontwait); })) break;
    parts.push_back(std::move(part));
  } while (parts.back().more());
  return parts;
}

bool AwaitMessage(zmq::socket_t& socket, std::chrono::milliseconds patience) {
  zmq::pollitem_t item{socket.handle(), 0, ZMQ_POLLIN, 0};
  return zmq_poll(&item, 1, patience.count()) > 0;
}

void SendParts(zmq::socket_t& socket, std::initializer_list<std::string_view> first_parts,
               zmq::message_t last_part) {
  for (const std::string_view part : first_parts) {
    Retrying([&] { return socket.send(zmq::buffer(part), zmq::send_flags::sndmore); });
  }
  Retrying([&] { return socket.send(last_part, zmq::send_flags::dontwait); });
}

void ServeCurve(zmq::socket_t& socket, const std::string& domain, const std::string& secret_key) {
  SetDomain(socket, domain);
  socket.set(zmq::sockopt::curve_secretkey, secret_key);
  socket.set(zmq::sockopt::curve_server, true);
}

void ServePassword(zmq::socket_t& socket, const std::string& domain) {
  SetDomain(socket, domain);
  socket.set(zmq::sockopt::plain_server, true);
}

void UseCurve(zmq::socket_t& socket, const KeyPair& own, const std::string& server_key) {
  socket.set(zmq::sockopt::curve_publickey, own.public_key);
  socket.set(zmq::sockopt::curve_secretkey, own.secret_key);
  socket.set(zmq::sockopt::curve_serverkey, server_key);
}

void UsePassword(zmq::socket_t& socket, const std::string& user, const std::string& password) {
  socket.set(zmq::sockopt::plain_username, user);
  socket.set(zmq::sockopt::plain_password, password);
}

int ListenOnTcp(zmq::socket_t& socket, const std::string& ip, const wire::PortRange& ports) {
  for (int port = ports.first(); port <= ports.last(); ++port) {
    if (zmq_bind(socket.handle(), TcpEndpoint(ip, port).c_str()) == 0) {
      const std::string url = socket.get(zmq::sockopt::last_endpoint);
      return std::stoi(url.substr(url.rfind(':') + 1));
    }
    if (errno == EINTR) {
      --port;
    } else if (errno != EADDRINUSE) {
      throw RunFailed("cannot listen at {}: {}", TcpEndpoint(ip, port), zmq_strerror(errno));
    }
  }
  throw RunFailed("no port is free at {} in the range {}-{}, which `ports` in lionet.conf sets", ip,
                  ports.first(), ports.last());
}

std::string TcpEndpoint(const std::string& ip, int port) {
  return fmt::format("tcp://{}:{}", ip, port);
}

Gate::Gate(zmq::context_t& context, Judge judge)
    : context_(context), judge_(std::move(judge)), socket_(context, zmq::socket_type::rep) {
  socket_.set(zmq::sockopt::linger, 0);
  Retrying([&] { socket_.bind("inproc://zeromq.zap.01"); });
  thread_ = std::thread([this] {
    try {
      for (;;) {
        AwaitMessage(socket_, std::chrono::milliseconds(-1));
        if (const auto request = ReceiveParts(socket_); !request.empty()) Answer(request);
      }
    } catch (const Error&) {
      socket_.close();  // The context is shut down.
    }
  });
}

Gate::~Gate() {
  context_.shutdown();
  thread_.join();
}

// A request is: version, number, domain, address, routing id, mechanism, credentials.
void Gate::Answer(const std::vector<zmq::message_t>& request) {
  Visitor visitor;
  visitor.domain = request.at(2).to_string();
  const std::string mechanism = request.at(5).to_string();
  std::optional<std::string> name;
  if (mechanism == "CURVE") {
    std::array<char, 41> key{};
    zmq_z85_encode(key.data(), request.at(6).data<uint8_t>(), 32);
    visitor.public_key = key.data();
    name = judge_(visitor);
  } else if (mechanism == "PLAIN") {
    visitor.user = request.at(6).to_string();
    visitor.password = request.at(7).to_string();
    name = judge_(visitor);
  }
  LOG_IF(WARNING, !name) << "refused a connection from " << request[3].to_string();
  // A reply is: version, number, status, its text, user id, metadata.
  SendParts(socket_, {"1.0", request[1].to_string(), name ? "200" : "400", "", name.value_or("")},
            {});
}

std::string Gate::NameOf(const zmq::message_t& part) {
  const char* name = zmq_msg_gets(part.handle(), "User-Id");
  return name == nullptr ? "" : name;
}

WatchedSocket::WatchedSocket(zmq::context_t& context, zmq::socket_type type, size_t max_part_bytes)
    : socket(OpenSocket(context, type, max_part_bytes)),
      events_(OpenSocket(context, zmq::socket_type::pair, 1024)) {
  const std::string address = "inproc://" + RandomToken();
  constexpr int kWanted = ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH |
                          ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_DISCONNECTED;
  Retrying([&] {
    if (zmq_socket_monitor(socket.handle(), address.c_str(), kWanted) != 0) throw zmq::error_t();
  });
  Retrying([&] { events_.connect(address); });
}

std::optional<WatchedSocket::Event> WatchedSocket::NextEvent() {
  const std::vector<zmq::message_t> parts = ReceiveParts(events_);
  if (parts.empty()) return std::nullopt;
  uint16_t kind = 0;
  std::memcpy(&kind, parts[0].data(), sizeof kind);
  const std::string url = parts.at(1).to_string();
  if (kind == ZMQ_EVENT_HANDSHAKE_SUCCEEDED) return Event{News::kAdmitted, url};
  return Event{kind == ZMQ_EVENT_DISCONNECTED ? News::kClosed : News::kRefused, url};
}

}  // namespace lionet
