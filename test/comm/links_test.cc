// Who gets in, and what becomes of a peer that misbehaves. Each "host" here is on loopback.
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <cstring>
#include <sstream>

#include "base/stopwatch.h"
#include "comm/agent_link.h"
#include "comm/endpoint.h"
#include "comm/outbox.h"
#include "comm/sockets.h"
#include "support/errors.h"
#include "support/files.h"

namespace lionet {
namespace {

using News = WatchedSocket::News;
constexpr std::chrono::milliseconds kMoment(10);
constexpr const char* kLoopback = "127.0.0.1";

// What `attempt` gives, once it gives anything.
template <typename Attempt>
auto Eventually(const Attempt& attempt) {
  for (const Stopwatch watch; watch.seconds() < 60; std::this_thread::sleep_for(kMoment)) {
    if (auto result = attempt()) return *std::move(result);
  }
  throw std::runtime_error("waited in vain");
}

Message Await(Endpoint& endpoint) {
  return Eventually([&] { return endpoint.Receive(kMoment); });
}

wire::Header HeaderOf(int sender, int64_t step) {
  wire::Header header;
  header.set_sender(sender);
  header.mutable_held()->set_step(step);
  return header;
}

// A peer that sends whatever it is told to.
struct RawPeer : zmq::context_t, WatchedSocket {
  RawPeer() : WatchedSocket(*this, zmq::socket_type::dealer, 1024) {}

  News Connect(const std::string& url) {
    socket.connect(url);
    return Next();
  }
  News Next() {
    return Eventually([&] { return NextEvent(); }).news;
  }
  void Send(const std::vector<std::string>& parts) {
    for (const std::string& part : parts) {
      socket.send(zmq::buffer(part),
                  &part == &parts.back() ? zmq::send_flags::none : zmq::send_flags::sndmore);
    }
  }
  std::string Answer() {
    return Eventually([&] {
      const std::vector<zmq::message_t> parts = ReceiveParts(socket);
      return parts.empty() ? std::nullopt : std::optional(parts[0].to_string());
    });
  }
};

class Endpoints : public testing::Test {
 protected:
  // The driver and process 0 are on host 0; processes 1 and 2 are on host 1.
  wire::Ticket TicketOf(int process, bool plain_tensors = false) const {
    wire::Ticket ticket;
    ticket.set_number(process);
    ticket.set_host(process > 0 ? 1 : 0);
    ticket.set_patience_seconds(60);
    ticket.set_ip(kLoopback);
    ticket.set_secret_key(KeysOf(process).secret_key);
    for (const KeyPair& pair : keys_) ticket.add_public_keys(pair.public_key);
    ticket.set_plain_tensors(plain_tensors);
    return ticket;
  }
  const KeyPair& KeysOf(int process) const { return keys_.at(process - kDriver); }

  // Process 0 must hear process 1, and nobody before it.
  void ExpectServing(Endpoint& endpoint, const wire::Address& address) const {
    Endpoint sender(TicketOf(1));
    sender.Connect(0, address);
    sender.Send(0, HeaderOf(1, 7));
    const wire::Header header = Await(endpoint).header;
    EXPECT_EQ(header.sender(), 1);
    EXPECT_EQ(header.held().step(), 7);
  }

 private:
  std::vector<KeyPair> keys_ = {NewKeyPair(), NewKeyPair(), NewKeyPair(), NewKeyPair()};
};

TEST_F(Endpoints, AnOutboxKeepsItsWindowAndLetsAnUrgentFrameOvertake) {
  Endpoint sender(TicketOf(1));
  Endpoint receiver(TicketOf(2));
  sender.Connect(2, receiver.Listen());
  receiver.Connect(1, sender.Listen());
  Outbox outbox(sender);
  const Frame frame(kFrameFloats * sizeof(float));
  const auto window = static_cast<int64_t>(Outbox::kWindowBytes / frame.bytes().size());

  for (int64_t i = 0; i < window + 2; ++i) outbox.Post(2, 5, HeaderOf(1, i), frame);
  std::vector<Message> taken;
  for (int64_t i = 0; i < window; ++i) {
    taken.push_back(Await(receiver));
    EXPECT_EQ(taken.back().header.held().step(), i);
  }
  EXPECT_FALSE(receiver.Receive(10 * kMoment).has_value());

  outbox.Post(2, 0, HeaderOf(1, -1), frame);
  Outbox credits(receiver);
  for (const Message& message : taken) credits.Acknowledge(message);
  outbox.OnCredit(Await(sender));
  for (const int64_t expected : {int64_t{-1}, window, window + 1}) {
    EXPECT_EQ(Await(receiver).header.held().step(), expected);
  }
}

TEST_F(Endpoints, HandOverFilesOnlyWithThePassword) {
  Endpoint sender(TicketOf(1));
  Endpoint receiver(TicketOf(2));
  wire::Address address = receiver.Listen();
  const std::array files = {STDIN_FILENO, STDERR_FILENO};
  const auto handed_over = [&] {
    sender.Connect(2, address);
    EXPECT_TRUE(sender.SendDescriptors(2, files));
    return receiver.TakeDescriptors(1).size();
  };
  EXPECT_EQ(handed_over(), files.size());
  EXPECT_TRUE(receiver.TakeDescriptors(1).empty());
  address.mutable_ipc_password()->back() ^= 1;
  EXPECT_EQ(handed_over(), 0);
  address.mutable_ipc()->back() = '?';
  sender.Connect(2, address);
  EXPECT_FALSE(sender.SendDescriptors(2, files));
}

TEST_F(Endpoints, CarryFullFramesInOrderOverEveryKindOfLink) {
  for (const bool plain : {false, true}) {
    Endpoint receiver(TicketOf(1, plain));
    const wire::Address address = receiver.Listen();
    EXPECT_EQ(address.plain().empty(), !plain);
    for (const int process : {kDriver, 0, 2}) {
      Endpoint sender(TicketOf(process, plain));
      sender.Connect(1, address);
      const size_t bytes = kFrameFloats * sizeof(float);
      const Frame frame(bytes);
      std::memset(frame.bytes().data(), 42 + process, bytes);
      for (int step = 0; step < 3; ++step) sender.Send(1, HeaderOf(0, step), frame);
      for (int step = 0; step < 3; ++step) {
        const Message message = Await(receiver);
        EXPECT_EQ(message.header.sender(), process);
        EXPECT_EQ(message.header.held().step(), step);
        ASSERT_EQ(message.frame.bytes().size(), bytes);
        EXPECT_EQ(std::memcmp(message.frame.bytes().data(), frame.bytes().data(), bytes), 0);
      }
    }
  }
}

TEST_F(Endpoints, RefuseTheMessagesOfAnEarlierGeneration) {
  Endpoint driver(TicketOf(kDriver));
  Endpoint server(TicketOf(0));
  Endpoint evicted(TicketOf(1));
  const wire::Address address = server.Listen();
  driver.Connect(0, address);
  evicted.Connect(0, address);
  evicted.Send(0, HeaderOf(1, 1));
  EXPECT_EQ(Await(server).header.held().step(), 1);
  driver.OpenGeneration(1);
  driver.Send(0, HeaderOf(kDriver, 2));
  EXPECT_EQ(Await(server).header.held().step(), 2);
  EXPECT_EQ(server.generation(), 1);

  evicted.Send(0, HeaderOf(1, 3));
  wire::Header farewell;  // It follows on the same link, and is heard in any generation.
  farewell.mutable_control()->set_terminated(true);
  evicted.Send(0, farewell);
  EXPECT_TRUE(Await(server).header.has_control());
  evicted.OpenGeneration(1);
  evicted.Send(0, HeaderOf(1, 4));
  EXPECT_EQ(Await(server).header.held().step(), 4);
}

TEST_F(Endpoints, ReachAPeersSuccessorWithinOneGeneration) {
  Endpoint driver(TicketOf(kDriver));
  for (const int step : {1, 2}) {
    Endpoint peer(TicketOf(0));
    driver.Connect(0, peer.Listen());
    driver.Send(0, HeaderOf(kDriver, step));
    EXPECT_EQ(Await(peer).header.held().step(), step);
  }
}

TEST_F(Endpoints, NoticeAGapInAPeersMessages) {
  Endpoint endpoint(TicketOf(0));
  RawPeer peer;
  UseCurve(peer.socket, KeysOf(2), KeysOf(0).public_key);
  ASSERT_EQ(peer.Connect(endpoint.Listen().curve()), News::kAdmitted);
  for (const int sequence : {0, 1, 3, 4, 0}) {
    wire::Header header = HeaderOf(2, sequence);
    header.set_sequence(sequence);
    peer.Send({header.SerializeAsString(), ""});
  }
  Await(endpoint);
  Await(endpoint);
  EXPECT_RUN_FAILED(Await(endpoint), "from process 2", "broke");
  EXPECT_EQ(Await(endpoint).header.held().step(), 0);  // Nothing passes until the link starts anew.
}

TEST_F(Endpoints, OpenNoPortOnOneHost) {
  const wire::Address address = Endpoint(wire::Ticket()).Listen();
  EXPECT_EQ(address.curve() + address.plain(), "");
}

TEST_F(Endpoints, RefuseAKeyThatIsNotListedAndSaySo) {
  Endpoint endpoint(TicketOf(0));
  const wire::Address address = endpoint.Listen();
  wire::Ticket forged = TicketOf(2);
  forged.set_secret_key(NewKeyPair().secret_key);
  Endpoint stranger(forged);
  stranger.Connect(0, address);
  stranger.Send(0, HeaderOf(2, 1));
  EXPECT_RUN_FAILED(Await(stranger), "process 0", "refused");
  ExpectServing(endpoint, address);
}

TEST_F(Endpoints, RefuseStrangersOnEveryEndpoint) {
  Endpoint endpoint(TicketOf(0, true));
  const wire::Address address = endpoint.Listen();
  for (const std::string& url : {address.ipc(), address.plain(), address.curve()}) {
    EXPECT_NE(RawPeer().Connect(url), News::kAdmitted) << url;
    RawPeer guesser;
    UsePassword(guesser.socket, "1", RandomToken());
    EXPECT_NE(guesser.Connect(url), News::kAdmitted) << url;
  }
  // The password that travels in the clear opens nothing else, and not for the driver.
  for (const auto& [url, user] :
       {std::pair(address.plain(), "-1"), {address.ipc(), "1"}, {address.curve(), "1"}}) {
    RawPeer peer;
    UsePassword(peer.socket, user, address.plain_password());
    EXPECT_NE(peer.Connect(url), News::kAdmitted) << url;
  }
  ExpectServing(endpoint, address);
}

TEST_F(Endpoints, AdmitNobodyWithoutAGate) {
  zmq::context_t context;
  zmq::socket_t socket = OpenSocket(context, zmq::socket_type::router, 1024);
  ServeCurve(socket, "any", KeysOf(0).secret_key);
  RawPeer peer;
  UseCurve(peer.socket, KeysOf(1), KeysOf(0).public_key);
  EXPECT_NE(peer.Connect(TcpEndpoint(kLoopback, ListenOnTcp(socket, kLoopback, {}))),
            News::kAdmitted);
}

TEST_F(Endpoints, DropOnlyThePeerThatSendsAMalformedMessage) {
  Endpoint endpoint(TicketOf(0));
  const wire::Address address = endpoint.Listen();
  const std::string sound = HeaderOf(2, 1).SerializeAsString();
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases = {
      {{sound}, "number of parts"},
      {{sound, "", ""}, "number of parts"},
      {{"\xff\xff\xff", ""}, "malformed header"},
      {{"", ""}, "malformed header"},
      {{HeaderOf(kDriver, 1).SerializeAsString(), ""}, "another's name"}};
  for (const auto& [parts, reason] : cases) {
    RawPeer peer;
    UseCurve(peer.socket, KeysOf(2), KeysOf(0).public_key);
    ASSERT_EQ(peer.Connect(address.curve()), News::kAdmitted);
    peer.Send(parts);
    peer.Send({sound, ""});
    zmq::pollitem_t answer{peer.socket.handle(), 0, ZMQ_POLLIN, 0};
    Eventually([&] {
      EXPECT_FALSE(endpoint.Receive(kMoment));
      return zmq::poll(&answer, 1, kMoment) > 0 ? std::optional(true) : std::nullopt;
    });
    EXPECT_NE(peer.Answer().find(reason), std::string::npos) << reason;
    ExpectServing(endpoint, address);
  }
}

TEST_F(Endpoints, DisconnectAnOversizedMessage) {
  Endpoint endpoint(TicketOf(0));
  const wire::Address address = endpoint.Listen();
  RawPeer peer;
  UseCurve(peer.socket, KeysOf(2), KeysOf(0).public_key);
  ASSERT_EQ(peer.Connect(address.curve()), News::kAdmitted);
  peer.Send({HeaderOf(2, 1).SerializeAsString(), std::string(kMaxPartBytes + 1024, 'x')});
  EXPECT_EQ(peer.Next(), News::kClosed);
  ExpectServing(endpoint, address);
  EXPECT_RUN_FAILED(endpoint.Send(1, {}, Frame(kMaxPartBytes + 1)), "past the limit");
}

TEST_F(Endpoints, NameALinkThatBreaksOrIsNeverMade) {
  std::optional<Endpoint> receiver(TicketOf(0));
  const wire::Address address = receiver->Listen();
  wire::Ticket hasty = TicketOf(1);
  hasty.set_patience_seconds(0.1);
  Endpoint sender(hasty);
  sender.Connect(0, address);
  sender.Send(0, HeaderOf(1, 1));
  Await(*receiver);
  receiver.reset();
  EXPECT_RUN_FAILED(Await(sender), "process 0", address.curve(), "broke");

  Endpoint latecomer(hasty);
  latecomer.Connect(0, address);
  latecomer.Send(0, HeaderOf(1, 1));
  EXPECT_RUN_FAILED(Await(latecomer), "cannot reach process 0", address.curve());
}

TEST_F(Endpoints, KeepToAPortRangeAndNameABusyOne) {
  std::optional<Endpoint> holder(TicketOf(0));
  const std::string url = holder->Listen().curve();
  const int port = std::stoi(url.substr(url.rfind(':') + 1));
  wire::Ticket ticket = TicketOf(1);
  ticket.mutable_ports()->set_first(port);
  ticket.mutable_ports()->set_last(port);
  EXPECT_RUN_FAILED(Endpoint(ticket).Listen(), fmt::format("{0}-{0}", port), "lionet.conf");
  holder.reset();
  EXPECT_EQ(Endpoint(ticket).Listen().curve(), url);
}

std::string AddressOf(const AgentHub& hub) { return fmt::format("{}:{}", kLoopback, hub.port()); }

wire::AgentMessage JoinAs(const std::string& name) {
  wire::AgentMessage message;
  message.mutable_join()->set_name(name);
  return message;
}

wire::AgentMessage Await(AgentHub& hub) {
  return Eventually([&] { return hub.Receive(); }).message;
}

wire::AgentMessage Await(DriverLink& link) {
  return Eventually([&] { return link.Receive(kMoment); });
}

TEST(AgentLinks, TellAnAgentWithTheWrongKeySo) {
  AgentHub hub(kLoopback, {}, 60);
  for (const JoinKey& key : {JoinKey{hub.key().driver_public_key, NewKeyPair().secret_key},
                             JoinKey{NewKeyPair().public_key, hub.key().agent_secret_key}}) {
    EXPECT_RUN_FAILED(DriverLink(AddressOf(hub), key, 60), "refused the key");
  }
  DriverLink link(AddressOf(hub), hub.key(), 60);
  link.Send(JoinAs("true"));
  EXPECT_EQ(Await(hub).join().name(), "true");
}

TEST(AgentLinks, TakeTheAddressThatAnswers) {
  const AgentHub hub(kLoopback, {}, 60);
  const std::string closed = fmt::format("127.0.0.2:{}", hub.port());
  EXPECT_EQ(DriverLink(closed + "," + AddressOf(hub), hub.key(), 60).driver_ip(), kLoopback);
  EXPECT_RUN_FAILED(DriverLink(closed, hub.key(), 0.1), "no driver answers", closed);
  for (const char* address : {"localhost", "localhost:", "localhost:70000", "localhost:1x", ""}) {
    EXPECT_BAD_INPUT(DriverLink(address, hub.key(), 1), "HOST:PORT");
  }
}

TEST(AgentLinks, OutliveABusyDriverButNotASilentAgent) {
  AgentHub hub(kLoopback, {}, 1);
  DriverLink link(AddressOf(hub), hub.key(), 60);
  link.Send(JoinAs("agent"));
  for (const Stopwatch busy; busy.seconds() < 1.5;) EXPECT_FALSE(link.Receive(kMoment));
  EXPECT_TRUE(Await(hub).has_join());
  EXPECT_FALSE(hub.Receive());
  EXPECT_EQ(Await(hub).left(), "its agent has not been heard for 1 s");
  EXPECT_NE(Await(link).dismiss().error().find("dropped this host"), std::string::npos);
}

TEST(AgentLinks, NoticeADriverThatHasGone) {
  std::optional<AgentHub> hub(std::in_place, kLoopback, wire::PortRange(), 60);
  DriverLink link(AddressOf(*hub), hub->key(), 60);
  hub.reset();
  EXPECT_RUN_FAILED(Await(link), "has gone");
}

TEST(AgentLinks, DropAMalformedOrOversizedPeer) {
  AgentHub hub(kLoopback, {}, 60);
  const std::string join = JoinAs("faulty").SerializeAsString();
  for (const std::vector<std::string>& parts : std::vector<std::vector<std::string>>{
           {"\xff\xff"}, {""}, {join, join}, {std::string(1 << 20, 'x')}}) {
    RawPeer peer;
    UseCurve(peer.socket, KeyPairOf(hub.key().agent_secret_key), hub.key().driver_public_key);
    ASSERT_EQ(peer.Connect("tcp://" + AddressOf(hub)), News::kAdmitted);
    peer.Send(parts);
    if (parts[0].size() < 1024) {
      EXPECT_NE(peer.Answer().find("malformed"), std::string::npos);
    } else {
      EXPECT_EQ(peer.Next(), News::kClosed);
    }
  }
  DriverLink link(AddressOf(hub), hub.key(), 60);
  link.Send(JoinAs("sound"));
  EXPECT_EQ(Await(hub).join().name(), "sound");
}

TEST(KeyFile, IsPrivateEvenInPlaceOfAPublicFile) {
  const TempDir folder;
  const std::filesystem::path path = folder.Write("join.key", "old");
  chmod(path.c_str(), 0666);
  const JoinKey key{NewKeyPair().public_key, NewKeyPair().secret_key};
  WriteKeyFile(path, key);
  EXPECT_EQ(std::filesystem::status(path).permissions(), std::filesystem::perms(0600));
  std::istringstream text(FileContents(path));
  EXPECT_EQ(JoinKey::Read(text, "key").ToText(), key.ToText());
  std::istringstream cut(key.ToText().substr(0, 70));
  EXPECT_BAD_INPUT(JoinKey::Read(cut, "cut.key"), "cut.key", "join.key");
}

}  // namespace
}  // namespace lionet
