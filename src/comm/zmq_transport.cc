// A process's two ZeroMQ sockets: one that receives from all, and one that writes to all. Both are
// ROUTERs, so that a peer costs a connection and no socket.
#include <glog/logging.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/stopwatch.h"
#include "comm/descriptor_socket.h"
#include "comm/sockets.h"
#include "comm/transport.h"

namespace lionet {
namespace {

// Who is asked for what: see ZmqTransport::Judge.
constexpr const char* kSameHost = "host";
constexpr const char* kEncrypted = "curve";
constexpr const char* kPlain = "plain";

// The name of the DescriptorSocket beside a process's ipc socket.
std::string DescriptorSocketName(const wire::Address& address) {
  return address.ipc().substr(address.ipc().find('@') + 1) + "-memory";
}

class ZmqTransport : public Transport {
 public:
  explicit ZmqTransport(wire::Ticket ticket) : ticket_(std::move(ticket)) {}

  wire::Address Listen() override {
    wire::Address address;
    address.set_host(ticket_.host());

    // An abstract socket has no file to leave behind, nor permissions: the kernel's word on the
    // peer's user takes their place.
    address.set_ipc("ipc://@lionet-" + RandomToken());
    address.set_ipc_password(ipc_password_);
    const uid_t user = geteuid();
    CHECK_EQ(zmq_setsockopt(inbox_.handle(), ZMQ_IPC_FILTER_UID, &user, sizeof user), 0);
    ServePassword(inbox_, kSameHost);
    Retrying([&] { inbox_.bind(address.ipc()); });
    if (ticket_.number() != kDriver) {
      descriptors_.emplace(DescriptorSocketName(address), ipc_password_);
    }
    if (ticket_.ip().empty()) return address;

    const auto listen = [&] {
      return TcpEndpoint(ticket_.ip(), ListenOnTcp(inbox_, ticket_.ip(), ticket_.ports()));
    };
    if (ticket_.plain_tensors() && ticket_.number() != kDriver) {
      ServePassword(inbox_, kPlain);
      address.set_plain(listen());
      address.set_plain_password(plain_password_);
    }
    ServeCurve(inbox_, kEncrypted, ticket_.secret_key());
    address.set_curve(listen());
    return address;
  }

  void Send(int process, const wire::Address& address, const std::string& header,
            const Frame& frame) override {
    if (!links_.contains(process) || links_[process].peer != address.ipc()) Open(process, address);
    zmq::message_t body;  // It shares the frame's bytes.
    if (!frame.bytes().empty()) {
      body.rebuild(
          frame.bytes().data(), frame.bytes().size(),
          [](void* /*data*/, void* copy) { delete static_cast<Frame*>(copy); }, new Frame(frame));
    }
    SendParts(outgoing_->socket, {links_[process].route, header}, std::move(body));
  }

  std::optional<Packet> Receive(std::chrono::milliseconds patience) override {
    for (auto wait = patience; AwaitMessage(inbox_, wait); wait = {}) {
      std::vector<zmq::message_t> parts = ReceiveParts(inbox_);
      if (parts.empty()) break;
      last_route_ = parts[0].to_string();
      if (rejected_.contains(last_route_)) continue;
      last_sender_ = Gate::NameOf(parts.back());
      if (parts.size() == 3) {
        const auto body = std::make_shared<zmq::message_t>(std::move(parts[2]));
        return Packet{last_sender_, parts[1].to_string(),
                      Frame({body->data<std::byte>(), body->size()}, body)};
      }
      Reject("a message of the wrong number of parts");
    }
    if (patience.count() > 0) CheckLinks();
    return std::nullopt;
  }

  void Reject(const std::string& fault) override {
    LOG(WARNING) << "dropped process " << last_sender_ << " for " << fault;
    rejected_.insert(last_route_);
    SendParts(inbox_, {last_route_}, zmq::message_t(fault));
  }

  void CloseLinks() override {
    outgoing_.reset();
    links_.clear();
    if (descriptors_) descriptors_->Clear();
  }

  bool SendDescriptors(int /*process*/, const wire::Address& address,
                       std::span<const int> descriptors) override {
    return DescriptorSocket::Send(DescriptorSocketName(address), address.ipc_password(),
                                  ticket_.number(), descriptors);
  }

  std::vector<Descriptor> TakeDescriptors(int process) override {
    return descriptors_ ? descriptors_->Take(process) : std::vector<Descriptor>();
  }

 private:
  struct Link {
    std::string peer;  // Its ipc address, which no successor has.
    std::string route;
    std::string url;
    bool admitted = false;
    bool broken = false;
    Stopwatch since_change;
  };

  // On the Gate's thread. A peer's name is its process number.
  std::optional<std::string> Judge(const Gate::Visitor& visitor) const {
    if (visitor.domain == kEncrypted) {
      const auto& keys = ticket_.public_keys();
      const auto key = std::find(keys.begin(), keys.end(), visitor.public_key);
      if (key == keys.end()) return std::nullopt;
      return std::to_string(kDriver + (key - keys.begin()));
    }
    // A password that has crossed the network in the clear never speaks for the driver.
    const bool admitted = visitor.domain == kSameHost
                              ? SameSecret(visitor.password, ipc_password_)
                              : SameSecret(visitor.password, plain_password_) &&
                                    visitor.user != std::to_string(kDriver);
    return admitted ? std::optional(visitor.user) : std::nullopt;
  }

  void Open(int process, const wire::Address& peer) {
    if (!outgoing_) outgoing_.emplace(context_, zmq::socket_type::router, 1024);
    zmq::socket_t& socket = outgoing_->socket;
    // Data that nothing acknowledges for this long breaks a link; the kernel would try 15 minutes.
    socket.set(zmq::sockopt::tcp_maxrt, 30000);
    Link link;
    link.peer = peer.ipc();
    const std::string user = std::to_string(ticket_.number());
    if (peer.host() == ticket_.host()) {
      link.url = peer.ipc();
      UsePassword(socket, user, peer.ipc_password());
    } else if (ticket_.number() != kDriver && !peer.plain().empty()) {
      link.url = peer.plain();
      UsePassword(socket, user, peer.plain_password());
    } else {
      link.url = peer.curve();
      UseCurve(socket, KeyPairOf(ticket_.secret_key()),
               ticket_.public_keys().at(process - kDriver));
    }
    link.route = std::to_string(opened_++);
    socket.set(zmq::sockopt::connect_routing_id, link.route);
    Retrying([&] { socket.connect(link.url); });
    links_[process] = link;
  }

  // ZeroMQ would go on trying a failed link, and messages on it are lost, so the job would hang.
  void CheckLinks() {
    if (!outgoing_) return;
    while (const std::optional<WatchedSocket::Event> event = outgoing_->NextEvent()) {
      for (auto& [process, link] : links_) {
        if (link.url != event->url || link.broken) continue;
        if (event->news == WatchedSocket::News::kRefused) {
          throw LinkFailed("", process, " at " + link.url + " refused this one's key");
        }
        link.broken = link.admitted && event->news == WatchedSocket::News::kClosed;
        link.admitted = link.admitted || event->news == WatchedSocket::News::kAdmitted;
        if (link.broken) link.since_change = {};
      }
    }
    const std::vector<zmq::message_t> reply = ReceiveParts(outgoing_->socket);
    for (const auto& [process, link] : links_) {
      if (!reply.empty() && reply[0].to_string() == link.route) {
        throw LinkFailed("", process, " dropped this one for " + reply.back().to_string());
      }
      if (link.since_change.seconds() < ticket_.patience_seconds()) continue;
      if (link.broken) throw LinkFailed("the link to ", process, " at " + link.url + " broke");
      if (!link.admitted && link.url.starts_with("tcp")) {
        throw LinkFailed(
            "cannot reach ", process,
            " at " + link.url + "; if a firewall is between, see `ports` in lionet.conf");
      }
    }
  }

  const wire::Ticket ticket_;
  const std::string ipc_password_ = RandomToken();
  const std::string plain_password_ = RandomToken();
  zmq::context_t context_;
  Gate gate_{context_, [this](const Gate::Visitor& visitor) { return Judge(visitor); }};
  zmq::socket_t inbox_ = OpenSocket(context_, zmq::socket_type::router, kMaxPartBytes);
  std::optional<WatchedSocket> outgoing_;
  std::optional<DescriptorSocket> descriptors_;
  std::map<int, Link> links_;
  int64_t opened_ = 0;
  std::string last_route_;
  std::string last_sender_;
  std::set<std::string> rejected_;  // Routes of the inbox.
};

}  // namespace

std::unique_ptr<Transport> OpenZmqTransport(const wire::Ticket& ticket) {
  return std::make_unique<ZmqTransport>(ticket);
}

}  // namespace lionet
