#include "comm/endpoint.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/text.h"

namespace lionet {
namespace {

// A process that comes or goes cannot know the generation.
bool OutlastsGenerations(const wire::Header& header) {
  const wire::Control& control = header.control();
  return control.has_hello() || control.has_failure() || control.has_terminated();
}

}  // namespace

LinkFailed::LinkFailed(const std::string& before, int process, const std::string& after)
    : Error(RunFailed("{}{}{}", before,
                      process == kDriver ? "the driver" : fmt::format("process {}", process),
                      after)),
      process_(process) {}

void Endpoint::Connect(int process, const wire::Address& address) {
  addresses_[process] = address;
  sent_.erase(process);
}

void Endpoint::OpenGeneration(int generation) {
  generation_ = generation;
  transport_->CloseLinks();
  sent_.clear();
  received_.clear();
}

void Endpoint::Send(int process, wire::Header header, const Frame& frame) {
  header.set_sender(process_);
  header.set_generation(generation_);
  if (!OutlastsGenerations(header)) header.set_sequence(sent_[process]++);
  const std::string head = header.SerializeAsString();
  if (const size_t bytes = std::max(head.size(), frame.bytes().size()); bytes > kMaxPartBytes) {
    throw RunFailed("a message of {} is past the limit of {}", FormatBytes(bytes),
                    FormatBytes(kMaxPartBytes));
  }
  transport_->Send(process, addresses_[process], head, frame);
}

std::optional<Message> Endpoint::Receive(std::chrono::milliseconds patience) {
  for (; std::optional<Transport::Packet> packet = transport_->Receive(patience); patience = {}) {
    Message message{{}, std::move(packet->frame)};
    if (!message.header.ParseFromString(packet->header) || !IsSound(message.header)) {
      transport_->Reject("a malformed header");
    } else if (std::to_string(message.header.sender()) != packet->sender) {
      transport_->Reject("a message in another's name");
    } else if (IsCurrent(message.header)) {
      return message;
    }
  }
  return std::nullopt;
}

// A transport may mend a broken link in silence, without the messages that were on it.
bool Endpoint::IsCurrent(const wire::Header& header) {
  if (OutlastsGenerations(header)) return true;
  const int sender = header.sender();
  if (sender == kDriver && header.generation() > generation_) OpenGeneration(header.generation());
  if (header.generation() != generation_) return false;
  uint64_t& expected = received_[sender];
  if (header.sequence() == expected || header.sequence() == 0) {
    expected = header.sequence() + 1;
    return true;
  }
  // What follows a gap is refused too.
  if (std::exchange(expected, UINT64_MAX) == UINT64_MAX) return false;
  throw LinkFailed("the link from ", sender, " broke");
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

}  // namespace lionet
