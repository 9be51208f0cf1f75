#include "comm/agent_link.h"

#include <glog/logging.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <charconv>
#include <condition_variable>
#include <limits>
#include <sstream>

#include "comm/network.h"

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

}  // namespace

AgentHub::AgentHub(const std::string& ip, const wire::PortRange& ports, double patience_seconds)
    : patience_seconds_(patience_seconds),
      gate_(context_,
            [this](const Gate::Visitor& visitor) {
              return visitor.public_key == agent_keys_.public_key ? std::optional("agent")
                                                                  : std::nullopt;
            }),
      socket_(OpenSocket(context_, zmq::socket_type::router, kMaxBytesToDriver)) {
  ServeCurve(socket_, "agents", driver_keys_.secret_key);
  port_ = ListenOnTcp(socket_, ip, ports);
  thread_ = std::jthread([this](const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    std::condition_variable_any stopping;
    const std::chrono::duration<double> pause(kBeatSeconds / 2);
    while (!stopping.wait_for(lock, stop, pause, [&] { return stop.stop_requested(); })) Attend();
  });
}

std::optional<AgentHub::News> AgentHub::Receive() {
  const std::lock_guard lock(mutex_);
  Attend();
  if (news_.empty()) return std::nullopt;
  News news = std::move(news_.front());
  news_.pop_front();
  return news;
}

void AgentHub::Send(int agent, const wire::AgentMessage& message) {
  const std::lock_guard lock(mutex_);
  for (const auto& [route, peer] : peers_) {
    if (peer.agent == agent) Reply(route, message);
  }
}

void AgentHub::Reply(const std::string& route, const wire::AgentMessage& message) {
  SendParts(socket_, {route}, zmq::message_t(message.SerializeAsString()));
}

void AgentHub::Attend() {
  for (auto parts = ReceiveParts(socket_); !parts.empty(); parts = ReceiveParts(socket_)) {
    Take(parts);
  }
  if (!BeatDue(since_beat_)) return;
  std::vector<std::string> silent;
  for (auto& [route, peer] : peers_) {
    Reply(route, Beat(patience_seconds_));
    if (peer.silence.Seconds() > patience_seconds_) silent.push_back(route);
  }
  for (const std::string& route : silent) {
    Drop(route, fmt::format("its agent has not been heard for {:g} s", patience_seconds_));
  }
}

void AgentHub::Take(const std::vector<zmq::message_t>& parts) {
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

void AgentHub::Drop(const std::string& route, const std::string& reason) {
  LOG(WARNING) << "dropped a host, as " << reason;
  wire::AgentMessage message;
  message.mutable_dismiss()->set_error("the driver dropped this host, as " + reason);
  Reply(route, message);
  if (const auto peer = peers_.extract(route)) {
    message.set_left(reason);
    news_.push_back({peer.mapped().agent, message});
  }
}

// A driver of another job cannot even read the greeting, and just hangs up.
void DriverLink::Attempt::Update() {
  while (const std::optional<Event> event = NextEvent()) {
    (event->news == News::kAdmitted ? admitted : closed) = true;
  }
}

DriverLink::DriverLink(const std::string& address, const JoinKey& key, double connect_seconds)
    : patience_seconds_(connect_seconds) {
  std::vector<std::unique_ptr<Attempt>> attempts;
  std::istringstream list(address + ",");
  for (std::string one; std::getline(list, one, ',');) {
    const std::pair<std::string, int> place = ParseAddress(one);
    Attempt& attempt = *attempts.emplace_back(
        std::make_unique<Attempt>(context_, zmq::socket_type::dealer, kMaxBytesToAgent));
    attempt.ip = place.first;
    UseCurve(attempt.socket, KeyPairOf(key.agent_secret_key), key.driver_public_key);
    Retrying([&] { attempt.socket.connect(TcpEndpoint(place.first, place.second)); });
  }
  // Earlier addresses get a moment longer, so that all hosts settle on the same network.
  constexpr double kHeadStartSeconds = 0.2;
  for (const Stopwatch watch;; Sleep(0.005)) {
    const double waited = watch.seconds();
    size_t refusals = 0;
    for (std::unique_ptr<Attempt>& attempt : attempts) {
      attempt->Update();
      if (attempt->admitted && (attempt == attempts[0] || waited > kHeadStartSeconds)) {
        link_ = std::move(attempt);
        link_->socket.set(zmq::sockopt::linger, 200);  // For the last message.
        return;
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

void DriverLink::Send(const wire::AgentMessage& message) {
  SendParts(link_->socket, {}, zmq::message_t(message.SerializeAsString()));
}

std::optional<wire::AgentMessage> DriverLink::Receive(std::chrono::milliseconds patience) {
  if (BeatDue(since_beat_)) Send(Beat(0));
  AwaitMessage(link_->socket, patience);
  link_->Update();  // First, so that what came before a hang-up is still read.
  for (auto parts = ReceiveParts(link_->socket); !parts.empty();
       parts = ReceiveParts(link_->socket)) {
    wire::AgentMessage message;
    if (!Parse(parts[0], message)) throw RunFailed("the driver sent a malformed message");
    silence_ = {};
    descriptor_ = zmq_msg_get(parts[0].handle(), ZMQ_SRCFD);
    if (!message.has_beat()) return message;
    patience_seconds_ = message.beat();
  }
  if (link_->closed) throw RunFailed("the driver at {} has gone", link_->ip);
  if (silence_.Seconds() > patience_seconds_ &&
      SecondsUnacknowledged(descriptor_) > patience_seconds_) {
    throw RunFailed("the driver at {} has not been heard for {:g} s", link_->ip, patience_seconds_);
  }
  return std::nullopt;
}

}  // namespace lionet
