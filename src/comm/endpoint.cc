#include "comm/endpoint.h"

#include <glog/logging.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/stopwatch.h"
#include "base/text.h"
#include "comm/sockets.h"

namespace lionet {
namespace {

// Who is asked for what: see Endpoint::Sockets::Judge.
constexpr const char* kSameHost = "host";
constexpr const char* kEncrypted = "curve";
constexpr const char* kPlain = "plain";

// Takes as long wherever they differ.
bool SameSecret(const std::string& a, const std::string& b) {
  if (a.size() != b.size()) return false;
  int difference = 0;
  for (size_t i = 0; i < a.size(); ++i) difference |= a[i] ^ b[i];
  return difference == 0;
}

std::string Named(int process) {
  return process == kDriver ? "the driver" : fmt::format("process {}", process);
}

struct Link {
  wire::Address address;
  std::string route{};  // Empty until the first message opens the link.
  std::string url{};
  bool admitted = false;
  bool broken = false;
  Stopwatch since_change{};
  uint64_t sent = 0;
};

// The socket that writes, with news of its links.
struct Outgoing {
  explicit Outgoing(zmq::context_t& context)
      : socket(OpenSocket(context, zmq::socket_type::router, 1024)), watch(context, socket) {
    // Data that nothing acknowledges for this long breaks a link; the kernel would try 15 minutes.
    socket.set(zmq::sockopt::tcp_maxrt, 30000);
  }
  Outgoing(const Outgoing&) = delete;
  Outgoing& operator=(const Outgoing&) = delete;
  ~Outgoing() { LinkWatch::End(socket); }

  zmq::socket_t socket;
  LinkWatch watch;
};

// A process that comes or goes cannot know the generation.
bool OutlastsGenerations(const wire::Header& header) {
  const wire::Control& control = header.control();
  return control.has_hello() || control.has_failure() || control.has_terminated();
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

// Both are ROUTERs, so that a peer costs a connection and no socket.
struct Endpoint::Sockets {
  explicit Sockets(wire::Ticket given) : ticket(std::move(given)) {}

  // On the Gate's thread. A peer's name is its process number.
  std::optional<std::string> Judge(const Gate::Visitor& visitor) const {
    if (visitor.domain == kEncrypted) {
      const auto& keys = ticket.public_keys();
      const auto key = std::find(keys.begin(), keys.end(), visitor.public_key);
      if (key == keys.end()) return std::nullopt;
      return std::to_string(kDriver + (key - keys.begin()));
    }
    // A password that has crossed the network in the clear never speaks for the driver.
    const bool admitted = visitor.domain == kSameHost
                              ? SameSecret(visitor.password, ipc_password)
                              : SameSecret(visitor.password, plain_password) &&
                                    visitor.user != std::to_string(kDriver);
    return admitted ? std::optional(visitor.user) : std::nullopt;
  }

  void Open(int process, Link& link) {
    zmq::socket_t& outbox = outgoing->socket;
    const wire::Address& peer = link.address;
    const std::string user = std::to_string(ticket.number());
    if (peer.host() == ticket.host()) {
      link.url = peer.ipc();
      UsePassword(outbox, user, peer.ipc_password());
    } else if (ticket.number() != kDriver && !peer.plain().empty()) {
      link.url = peer.plain();
      UsePassword(outbox, user, peer.plain_password());
    } else {
      link.url = peer.curve();
      UseCurve(outbox, KeyPairOf(ticket.secret_key()), ticket.public_keys().at(process - kDriver));
    }
    link.route = std::to_string(opened++);
    link.since_change = {};
    outbox.set(zmq::sockopt::connect_routing_id, link.route);
    Retrying([&] { outbox.connect(link.url); });
  }

  // ZeroMQ would go on trying a failed link, and messages on it are lost, so the job would hang.
  void CheckLinks() {
    while (const std::optional<LinkWatch::Event> event = outgoing->watch.Next()) {
      for (auto& [process, link] : links) {
        if (link.url != event->url || link.broken) continue;
        if (event->news == LinkWatch::News::kRefused) {
          throw LinkFailed(process,
                           RunFailed("{} at {} refused this one's key", Named(process), link.url));
        }
        link.broken = link.admitted && event->news == LinkWatch::News::kClosed;
        link.admitted = link.admitted || event->news == LinkWatch::News::kAdmitted;
        if (link.broken) link.since_change = {};
      }
    }
    const std::vector<zmq::message_t> reply = ReceiveParts(outgoing->socket);
    for (const auto& [process, link] : links) {
      if (!reply.empty() && reply[0].to_string() == link.route) {
        throw LinkFailed(process, RunFailed("{} dropped this one for {}", Named(process),
                                            reply.back().to_string()));
      }
      if (link.since_change.seconds() < ticket.patience_seconds()) continue;
      if (link.broken)
        throw LinkFailed(process,
                         RunFailed("the link to {} at {} broke", Named(process), link.url));
      if (!link.admitted && link.url.starts_with("tcp")) {
        throw LinkFailed(
            process,
            RunFailed("cannot reach {} at {}; if a firewall is between, see `ports` in lionet.conf",
                      Named(process), link.url));
      }
    }
  }

  void OpenGeneration(int next) {
    generation = next;
    outgoing = std::make_unique<Outgoing>(context);
    for (auto& entry : links) entry.second = {entry.second.address};
    received.clear();
  }

  // ZeroMQ mends a broken connection in silence, without the messages that were on it.
  bool IsCurrent(const wire::Header& header) {
    if (OutlastsGenerations(header)) return true;
    const int sender = header.sender();
    if (sender == kDriver && header.generation() > generation) OpenGeneration(header.generation());
    if (header.generation() != generation) return false;
    const uint64_t expected = std::exchange(received[sender], header.sequence() + 1);
    if (header.sequence() == expected || header.sequence() == 0) return true;
    throw LinkFailed(sender, RunFailed("the link from {} broke", Named(sender)));
  }

  std::optional<Message> Unpack(std::vector<zmq::message_t>& parts) {
    const std::string route = parts[0].to_string();
    if (dropped.contains(route)) return std::nullopt;
    const std::string peer = Gate::NameOf(parts.back());
    Message message;
    const char* fault = nullptr;
    if (parts.size() != 3) {
      fault = "a message of the wrong number of parts";
    } else if (!message.header.ParseFromArray(parts[1].data(), static_cast<int>(parts[1].size())) ||
               !IsSound(message.header)) {
      fault = "a malformed header";
    } else if (std::to_string(message.header.sender()) != peer) {
      fault = "a message in another's name";
    } else {
      if (!IsCurrent(message.header)) return std::nullopt;
      *message.frame.message_ = std::move(parts[2]);
      return message;
    }
    LOG(WARNING) << "dropped process " << peer << " for " << fault;
    dropped.insert(route);
    Reply(inbox, route, fault);
    return std::nullopt;
  }

  const wire::Ticket ticket;
  const std::string ipc_password = RandomToken();
  const std::string plain_password = RandomToken();
  zmq::context_t context;
  Gate gate{context, [this](const Gate::Visitor& visitor) { return Judge(visitor); }};
  zmq::socket_t inbox = OpenSocket(context, zmq::socket_type::router, kMaxPartBytes);
  std::unique_ptr<Outgoing> outgoing = std::make_unique<Outgoing>(context);
  int generation = 0;
  std::map<int, uint64_t> received;  // By sender.
  std::map<int, Link> links;
  int64_t opened = 0;
  std::set<std::string> dropped;  // Routes of the inbox.
};

Endpoint::Endpoint(const wire::Ticket& ticket) : sockets_(std::make_unique<Sockets>(ticket)) {}

Endpoint::~Endpoint() = default;

wire::Address Endpoint::Listen() {
  const wire::Ticket& ticket = sockets_->ticket;
  zmq::socket_t& inbox = sockets_->inbox;
  wire::Address address;
  address.set_host(ticket.host());

  // An abstract socket has no file to leave behind, nor permissions: the kernel's word on the
  // peer's user takes their place.
  address.set_ipc("ipc://@lionet-" + RandomToken());
  address.set_ipc_password(sockets_->ipc_password);
  const uid_t user = geteuid();
  CHECK_EQ(zmq_setsockopt(inbox.handle(), ZMQ_IPC_FILTER_UID, &user, sizeof user), 0);
  ServePassword(inbox, kSameHost);
  Retrying([&] { inbox.bind(address.ipc()); });
  if (ticket.ip().empty()) return address;

  const auto listen = [&] {
    return TcpEndpoint(ticket.ip(), ListenOnTcp(inbox, ticket.ip(), ticket.ports()));
  };
  if (ticket.plain_tensors() && ticket.number() != kDriver) {
    ServePassword(inbox, kPlain);
    address.set_plain(listen());
    address.set_plain_password(sockets_->plain_password);
  }
  ServeCurve(inbox, kEncrypted, ticket.secret_key());
  address.set_curve(listen());
  return address;
}

void Endpoint::Connect(int process, const wire::Address& address) {
  sockets_->links[process] = {address};
}

void Endpoint::OpenGeneration(int generation) { sockets_->OpenGeneration(generation); }

int Endpoint::generation() const { return sockets_->generation; }

void Endpoint::Send(int process, wire::Header header, const Frame& frame) {
  Link& link = sockets_->links[process];
  header.set_sender(sockets_->ticket.number());
  header.set_generation(sockets_->generation);
  if (!OutlastsGenerations(header)) header.set_sequence(link.sent++);
  zmq::message_t head(header.SerializeAsString());
  zmq::message_t body;
  body.copy(*frame.message_);  // Shares the bytes.
  if (const size_t bytes = std::max(head.size(), body.size()); bytes > kMaxPartBytes) {
    throw RunFailed("a message of {} is past the limit of {}", FormatBytes(bytes),
                    FormatBytes(kMaxPartBytes));
  }
  if (link.route.empty()) sockets_->Open(process, link);
  zmq::socket_t& outbox = sockets_->outgoing->socket;
  Retrying([&] { return outbox.send(zmq::buffer(link.route), zmq::send_flags::sndmore); });
  Retrying([&] { return outbox.send(head, zmq::send_flags::sndmore); });
  Retrying([&] { return outbox.send(body, zmq::send_flags::none); });
}

std::optional<Message> Endpoint::Receive(std::chrono::milliseconds patience) {
  zmq::pollitem_t item{sockets_->inbox.handle(), 0, ZMQ_POLLIN, 0};
  for (auto wait = patience; zmq_poll(&item, 1, wait.count()) > 0; wait = {}) {
    std::vector<zmq::message_t> parts = ReceiveParts(sockets_->inbox);
    if (parts.empty()) break;
    if (std::optional<Message> message = sockets_->Unpack(parts)) return message;
  }
  if (patience.count() > 0) sockets_->CheckLinks();
  return std::nullopt;
}

bool IsSound(const wire::Header& header) {
  constexpr int64_t kLargest = int64_t{1} << 48;
  const auto is_count = [](int64_t number) { return number >= 0 && number < kLargest; };
  const wire::Report& report = header.has_report() ? header.report() : header.progress();
  const wire::Traffic& traffic = report.traffic();
  return header.body_case() != wire::Header::BODY_NOT_SET &&
         std::ranges::all_of(std::initializer_list<int64_t>{header.state().count(),
                                                            header.snapshot().step(),
                                                            header.snapshot().floats(),
                                                            header.state().first(),
                                                            header.values().step(),
                                                            header.values().staleness(),
                                                            header.gradient().step(),
                                                            header.gradient().timed_step(),
                                                            header.squares().step(),
                                                            header.change().updates(),
                                                            header.merged().updates(),
                                                            header.clock(),
                                                            header.floor(),
                                                            header.order().step(),
                                                            header.order().timed_step(),
                                                            header.divergence().step(),
                                                            header.rows().step(),
                                                            header.rows().first(),
                                                            header.rows().total(),
                                                            report.step(),
                                                            report.samples(),
                                                            report.steps(),
                                                            traffic.updates(),
                                                            traffic.staleness_sum()},
                             is_count);
}

void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 1 << 15));
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace lionet
