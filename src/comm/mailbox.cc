#include "comm/mailbox.h"

#include <cerrno>
#include <map>
#include <zmq.hpp>

#include "base/fail.h"

namespace lionet {
namespace {

zmq::socket_t OpenSocket(zmq::context_t& context, zmq::socket_type type) {
  zmq::socket_t socket(context, type);
  // The marks count messages, not bytes, and a ROUTER at its mark would stall every sender.
  socket.set(zmq::sockopt::sndhwm, 0);
  socket.set(zmq::sockopt::rcvhwm, 0);
  // The default would wait for ever, at exit, for a peer that is dead.
  socket.set(zmq::sockopt::linger, 0);
  return socket;
}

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

}  // namespace

Frame::Frame(size_t bytes) : message_(std::make_shared<zmq::message_t>(bytes)) {}

Frame::Frame(std::span<const std::byte> bytes, std::shared_ptr<const void> owner) {
  using Owner = std::shared_ptr<const void>;
  message_ = std::make_shared<zmq::message_t>(
      const_cast<std::byte*>(bytes.data()), bytes.size(),
      [](void* /*data*/, void* hint) { delete static_cast<Owner*>(hint); },
      new Owner(std::move(owner)));
}

std::span<std::byte> Frame::bytes() const {
  return {message_->data<std::byte>(), message_->size()};
}

struct Mailbox::Sockets {
  zmq::context_t context;
  zmq::socket_t inbox = OpenSocket(context, zmq::socket_type::router);
  std::map<int, zmq::socket_t> peers;
};

Mailbox::Mailbox(int self, const std::string& address)
    : self_(self), sockets_(std::make_unique<Sockets>()) {
  try {
    sockets_->inbox.bind(address);
  } catch (const zmq::error_t& error) {
    throw RunFailed("cannot listen at {}: {}", address, error.what());
  }
}

Mailbox::~Mailbox() = default;

void Mailbox::Connect(int process, const std::string& address) {
  zmq::socket_t socket = OpenSocket(sockets_->context, zmq::socket_type::dealer);
  Retrying([&] { socket.connect(address); });
  sockets_->peers[process] = std::move(socket);
}

void Mailbox::Send(int process, wire::Header header, const Frame& frame) {
  header.set_sender(self_);
  zmq::message_t head(header.SerializeAsString());
  zmq::message_t body;
  body.copy(*frame.message_);  // Shares the bytes.
  zmq::socket_t& socket = sockets_->peers.at(process);
  Retrying([&] { return socket.send(head, zmq::send_flags::sndmore); });
  Retrying([&] { return socket.send(body, zmq::send_flags::none); });
}

std::optional<Letter> Mailbox::Receive(std::chrono::milliseconds patience) {
  zmq::socket_t& inbox = sockets_->inbox;
  zmq::pollitem_t item{inbox.handle(), 0, ZMQ_POLLIN, 0};
  if (zmq_poll(&item, 1, patience.count()) <= 0) return std::nullopt;

  zmq::message_t route;
  zmq::message_t head;
  Letter letter;
  bool whole = true;
  for (zmq::message_t* part : {&route, &head, letter.frame.message_.get()}) {
    whole = whole && Retrying([&] { return inbox.recv(*part); }) &&
            part->more() == (part != letter.frame.message_.get());
  }
  if (!whole || !letter.header.ParseFromArray(head.data(), static_cast<int>(head.size()))) {
    throw RunFailed("a malformed message arrived");
  }
  return letter;
}

}  // namespace lionet
