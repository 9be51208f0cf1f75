#include "comm/agent_link.h"

#include <glog/logging.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <charconv>
#include <condition_variable>
#include <deque>
#include <limits>
#include <map>
#include <mutex>
#include <sstream>

#include "base/awake_watch.h"
#include "comm/network.h"
#include "comm/sockets.h"

namespace lionet {
namespace {

constexpr double kBeatSeconds = 0.25;
constexpr size_t kMaxBytesToDriver = size_t{64} << 10;
constexpr size_t kMaxBytesToAgent = size_t{32} << 20;  // Each ticket lists every process's key.

// A driver that is suspended, as by Ctrl-Z, is silent, but its kernel still takes the heartbeats.
double SecondsUnacknowledged(int descriptor) {
  tcp_info info{};
  socklen_t size = sizeof info;
  return getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &size) == 0
             ? info.tcpi_last_ack_recv / 1e3
             : std::numeric_limits<double>::infinity();
}

// Whether a heartbeat is due, in which case the watch starts again.
bool BeatDue(Stopwatch& since_beat) {
  if (since_beat.seconds() < kBeatSeconds) return false;
  since_beat = {};
  return true;
}

wire::AgentMessage Beat(double patience_seconds) {
  wire::AgentMessage message;
  message.set_beat(patience_seconds);
  return message;
}

bool Parse(const zmq::message_t& part, wire::AgentMessage& message) {
  return message.ParseFromArray(part.data(), static_cast<int>(part.size()));
}

}  // namespace

// The socket passes between the two threads under the mutex.
class AgentHub::Switchboard {
 public:
  Switchboard(const std::string& ip, const wire::PortRange& ports, double patience_seconds)
      : patience_seconds_(patience_seconds) {
    ServeCurve(socket_, "agents", driver_keys_.secret_key);
    port_ = ListenOnTcp(socket_, ip, ports);
    thread_ = std::thread([this] {
      std::unique_lock lock(mutex_);
      const std::chrono::duration<double> pause(kBeatSeconds / 2);
      while (!closing_.wait_for(lock, pause, [this] { return closed_; })) Attend();
    });
  }

  ~Switchboard() {
    {
      const std::lock_guard lock(mutex_);
      closed_ = true;
    }
    closing_.notify_one();
    thread_.join();
  }

  int port() const { return port_; }
  JoinKey key() const { return {driver_keys_.public_key, agent_keys_.secret_key}; }

  std::optional<News> Receive() {
    const std::lock_guard lock(mutex_);
    Attend();
    if (news_.empty()) return std::nullopt;
    News news = std::move(news_.front());
    news_.pop_front();
    return news;
  }

  void Send(int agent, const wire::AgentMessage& message) {
    const std::lock_guard lock(mutex_);
    for (const auto& [route, peer] : peers_) {
      if (peer.agent == agent) Reply(socket_, route, message.SerializeAsString());
    }
  }

 private:
  struct Peer {
    int agent = 0;
    AwakeWatch silence{};
  };

  void Attend() {
    for (auto parts = ReceiveParts(socket_); !parts.empty(); parts = ReceiveParts(socket_)) {
      Take(parts);
    }
    if (!BeatDue(since_beat_)) return;
    std::vector<std::string> silent;
    for (auto& [route, peer] : peers_) {
      Reply(socket_, route, Beat(patience_seconds_).SerializeAsString());
      if (peer.silence.Seconds() > patience_seconds_) silent.push_back(route);
    }
    for (const std::string& route : silent) {
      Drop(route, fmt::format("its agent has not been heard for {:g} s", patience_seconds_));
    }
  }

  void Take(const std::vector<zmq::message_t>& parts) {
    const std::string route = parts[0].to_string();
    wire::AgentMessage message;
    if (parts.size() != 2 || !Parse(parts[1], message) ||
        message.body_case() == wire::AgentMessage::BODY_NOT_SET ||
        message.has_join() == peers_.contains(route)) {
      return Drop(route, "its agent sent a malformed message");
    }
    if (message.has_join()) peers_[route] = {joined_++};
    Peer& peer = peers_[route];
    peer.silence = {};
    if (!message.has_beat()) news_.push_back({peer.agent, message});
    if (message.has_left()) peers_.erase(route);
  }

  void Drop(const std::string& route, const std::string& reason) {
    LOG(WARNING) << "dropped a host, as " << reason;
    wire::AgentMessage message;
    message.mutable_dismiss()->set_error("the driver dropped this host, as " + reason);
    Reply(socket_, route, message.SerializeAsString());
    if (const auto peer = peers_.extract(route)) {
      message.set_left(reason);
      news_.push_back({peer.mapped().agent, message});
    }
  }

  double patience_seconds_;
  KeyPair driver_keys_ = NewKeyPair();
  KeyPair agent_keys_ = NewKeyPair();
  zmq::context_t context_;
  Gate gate_{context_, [this](const Gate::Visitor& visitor) -> std::optional<std::string> {
               if (visitor.public_key != agent_keys_.public_key) return std::nullopt;
               return "agent";
             }};
  zmq::socket_t socket_ = OpenSocket(context_, zmq::socket_type::router, kMaxBytesToDriver);
  int port_ = 0;

  std::mutex mutex_;
  std::map<std::string, Peer> peers_;  // By route.
  int joined_ = 0;
  std::deque<News> news_;
  Stopwatch since_beat_;
  bool closed_ = false;
  std::condition_variable closing_;
  std::thread thread_;
};

AgentHub::AgentHub(const std::string& ip, const wire::PortRange& ports, double patience_seconds)
    : switchboard_(std::make_unique<Switchboard>(ip, ports, patience_seconds)) {}

AgentHub::~AgentHub() = default;

int AgentHub::port() const { return switchboard_->port(); }

JoinKey AgentHub::key() const { return switchboard_->key(); }

std::optional<AgentHub::News> AgentHub::Receive() { return switchboard_->Receive(); }

void AgentHub::Send(int agent, const wire::AgentMessage& message) {
  switchboard_->Send(agent, message);
}

namespace {

// HOST:PORT as a dotted number and a port.
std::pair<std::string, int> ParseAddress(const std::string& address) {
  const size_t colon = address.rfind(':');
  const char* end = address.data() + address.size();
  uint16_t port = 0;
  if (colon == std::string::npos || std::from_chars(&address[colon + 1], end, port).ptr != end ||
      port == 0) {
    throw BadInput("'{}' is not an address of the form HOST:PORT", address);
  }
  const std::optional<std::string> ip = Resolve(address.substr(0, colon));
  if (!ip) throw BadInput("no host named '{}' is known", address.substr(0, colon));
  return {*ip, port};
}

// A try at one of the driver's addresses.
struct Attempt {
  Attempt(zmq::context_t& context, std::string driver_ip, int port, const JoinKey& key)
      : socket(OpenSocket(context, zmq::socket_type::dealer, kMaxBytesToAgent)),
        watch(context, socket),
        ip(std::move(driver_ip)) {
    UseCurve(socket, KeyPairOf(key.agent_secret_key), key.driver_public_key);
    Retrying([&] { socket.connect(TcpEndpoint(ip, port)); });
  }
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  ~Attempt() { LinkWatch::End(socket); }

  // A driver of another job cannot even read the greeting, and just hangs up.
  void Update() {
    while (const std::optional<LinkWatch::Event> event = watch.Next()) {
      (event->news == LinkWatch::News::kAdmitted ? admitted : closed) = true;
    }
  }

  zmq::socket_t socket;
  LinkWatch watch;
  std::string ip;
  bool admitted = false;
  bool closed = false;
};

std::unique_ptr<Attempt> Connect(zmq::context_t& context, const std::string& address,
                                 const JoinKey& key, double connect_seconds) {
  std::vector<std::unique_ptr<Attempt>> attempts;
  std::istringstream list(address + ",");
  for (std::string one; std::getline(list, one, ',');) {
    const auto [ip, port] = ParseAddress(one);
    attempts.push_back(std::make_unique<Attempt>(context, ip, port, key));
  }
  // Earlier addresses get a moment longer, so that all hosts settle on the same network.
  constexpr double kHeadStartSeconds = 0.2;
  for (const Stopwatch watch;; std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
    const double waited = watch.seconds();
    size_t refusals = 0;
    for (std::unique_ptr<Attempt>& attempt : attempts) {
      attempt->Update();
      if (attempt->admitted && (attempt == attempts[0] || waited > kHeadStartSeconds)) {
        return std::move(attempt);
      }
      refusals += attempt->closed && !attempt->admitted;
    }
    if (refusals == attempts.size() || (refusals > 0 && waited > connect_seconds)) {
      throw RunFailed("the driver at {} refused the key; each run of a job makes a new one",
                      address);
    }
    if (waited > connect_seconds) {
      throw RunFailed("no driver answers at {}; is the job running, and is that port open?",
                      address);
    }
  }
}

}  // namespace

struct DriverLink::State {
  zmq::context_t context;
  std::unique_ptr<Attempt> link;
  double patience_seconds = 0;
  int descriptor = -1;  // Of the connection.
  AwakeWatch silence;
  Stopwatch since_beat;
};

DriverLink::DriverLink(const std::string& address, const JoinKey& key, double connect_seconds)
    : state_(std::make_unique<State>()) {
  state_->link = Connect(state_->context, address, key, connect_seconds);
  state_->patience_seconds = connect_seconds;
  state_->link->socket.set(zmq::sockopt::linger, 200);  // For the last message.
}

DriverLink::~DriverLink() = default;

const std::string& DriverLink::driver_ip() const { return state_->link->ip; }

void DriverLink::Send(const wire::AgentMessage& message) {
  const std::string bytes = message.SerializeAsString();
  Retrying(
      [&] { return state_->link->socket.send(zmq::buffer(bytes), zmq::send_flags::dontwait); });
}

std::optional<wire::AgentMessage> DriverLink::Receive(std::chrono::milliseconds patience) {
  Attempt& link = *state_->link;
  if (BeatDue(state_->since_beat)) Send(Beat(0));
  zmq::pollitem_t item{link.socket.handle(), 0, ZMQ_POLLIN, 0};
  zmq_poll(&item, 1, patience.count());
  link.Update();  // First, so that what came before a hang-up is still read.
  for (auto parts = ReceiveParts(link.socket); !parts.empty(); parts = ReceiveParts(link.socket)) {
    wire::AgentMessage message;
    if (!Parse(parts[0], message)) throw RunFailed("the driver sent a malformed message");
    state_->silence = {};
    state_->descriptor = zmq_msg_get(parts[0].handle(), ZMQ_SRCFD);
    if (!message.has_beat()) return message;
    state_->patience_seconds = message.beat();
  }
  if (link.closed) throw RunFailed("the driver at {} has gone", link.ip);
  if (state_->silence.Seconds() > state_->patience_seconds &&
      SecondsUnacknowledged(state_->descriptor) > state_->patience_seconds) {
    throw RunFailed("the driver at {} has not been heard for {:g} s", link.ip,
                    state_->patience_seconds);
  }
  return std::nullopt;
}

}  // namespace lionet
