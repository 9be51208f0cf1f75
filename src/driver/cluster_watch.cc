// How a Cluster learns that a process or a host has failed, and whom it blames.
#include <algorithm>

#include "base/fail.h"
#include "driver/cluster.h"
#include "driver/launch_options.h"
#include "launch/console.h"

namespace lionet {
namespace {

// When a scheduler signals all of a job's processes, the driver's own signal comes within this.
constexpr double kSignalSkewSeconds = 1;
// How long a process that is waiting for others may take to say so.
constexpr double kRollCallSeconds = 3;
// How long a job that is ending waits for a process that holds a part of its state.
constexpr double kEndingSeconds = 60;

Error Described(const wire::Divergence& news) {
  if (!news.has_finding()) return Diverged(news.step(), "the loss, a gradient or a parameter");
  const wire::Finding& finding = news.finding();
  return Diverged(news.step(),
                  fmt::format("the {} of layer '{}'", finding.backward() ? "gradient" : "output",
                              finding.layer()));
}

}  // namespace

Divergence::Divergence(const wire::Divergence& news) : Error(Described(news)), news_(news) {}

std::string Cluster::Name(int process) const {
  const std::string name = ProcessName(plan_->topology(), process);
  return hosts_.IsOneHost() ? name : name + " on host " + hosts_.seats().at(process).host_name;
}

void Cluster::Fail(int process, const std::string& text, bool reported) {
  members_[process] = {.begun = members_[process].begun, .threads = members_[process].threads};
  throw Disruption(ProcessName(plan_->topology(), process), text, reported);
}

void Cluster::Lose(int process, const std::string& text, bool reported) {
  members_[process].begun = false;
  Fail(process, text, reported);
}

void Cluster::Blame(int process, const std::string& deed) {
  Lose(process, fmt::format("{} on host {} {}", ProcessName(plan_->topology(), process),
                            hosts_.seats()[process].host_name, deed));
}

std::optional<Message> Cluster::Poll(int milliseconds) {
  if (StopSignals::Insistent()) throw Interrupted(SIGINT);
  WatchHosts();
  for (const int process : All()) {
    const std::optional<Stopwatch>& terminated = members_[process].terminated;
    if (terminated && terminated->seconds() > kSignalSkewSeconds && StopSignals::Received() == 0) {
      Fail(process, Name(process) + " was sent SIGTERM");
    }
  }
  std::optional<Message> message = Receive(milliseconds);
  if (message) return message;
  const double silence = since_message_.Seconds();
  if (silence > recovery().wait_seconds() || (ending_ && silence > kEndingSeconds)) OnStall();
  return std::nullopt;
}

void Cluster::WatchHosts() {
  while (const std::optional<Hosts::Event> event = hosts_.Poll()) {
    const int subject = event->subject;
    switch (event->kind) {
      case Hosts::Event::Kind::kStarted:
        if (on_start_) on_start_();
        break;
      case Hosts::Event::Kind::kEnded:
        members_[subject].begun = false;
        if (!members_[subject].running) break;
        Fail(subject, fmt::format("{} (pid {}) {}", Name(subject), hosts_.seats()[subject].pid,
                                  event->ended.how()));
      case Hosts::Event::Kind::kHostCame:
        newcomers_.insert(subject);
        if (NeedsAssignment()) break;
        PrintLine(fmt::format("Host {} stands by as a spare: the job has its {}, and {}",
                              hosts_.HostName(subject), Describe(plan_->topology()),
                              plan_->topology().batch_shards <= plan_->topology().workers
                                  ? "`batch_shards` gives no micro-batch to another"
                                  : "its groups or its split by feature keep their number"));
        break;
      case Hosts::Event::Kind::kHostLost: {
        const std::string host = "host " + hosts_.HostName(subject);
        bool had_work = false;
        for (const int process : All()) {
          if (hosts_.seats()[process].host != subject || !members_[process].running) continue;
          members_[process] = {};
          had_work = true;
        }
        if (had_work) throw Disruption(host, fmt::format("{} is lost: {}", host, event->reason));
        PrintLine(fmt::format("The spare {} has gone: {}", host, event->reason));
      }
    }
  }
}

std::optional<Message> Cluster::Receive(int milliseconds) {
  std::optional<Message> message;
  try {
    message = endpoint_.value().Receive(std::chrono::milliseconds(milliseconds));
  } catch (const LinkFailed& failure) {
    // A link stays broken until the next generation, but it is one failure.
    const Member& member = members_.at(failure.process());
    if (!member.running && !member.begun) return std::nullopt;
    Lose(failure.process(), fmt::format("{}: {}", Name(failure.process()), failure.what()), true);
  }
  if (!message) return std::nullopt;
  since_message_ = {};
  return Absorb(message->header) ? std::nullopt : message;
}

bool Cluster::Absorb(const wire::Header& header) {
  const int process = header.sender();
  if (process < 0 || process >= std::ssize(members_)) return true;
  Member& member = members_[process];
  if (header.has_divergence()) throw Divergence(header.divergence());
  if (header.has_committed()) member.committed = header.committed();
  if (!header.has_control()) return header.has_committed() || header.has_busy();

  if (!member.running) return true;
  const wire::Control& control = header.control();
  if (control.has_ready()) member.ready = control.ready();
  if (control.incarnation() != hosts_.seats()[process].incarnation) return true;
  if (control.has_terminated() && !member.terminated) member.terminated.emplace();
  if (control.has_hello()) {
    member.address = control.hello().address();
    endpoint_.value().Connect(process, control.hello().address());
  }
  if (control.has_failure()) {
    const bool bad_input = control.failure().kind() == static_cast<int>(Error::Kind::kBadInput);
    OnError(process, {bad_input ? Error::Kind::kBadInput : Error::Kind::kRunFailed,
                      control.failure().message()});
  }
  return true;
}

void Cluster::OnError(int process, const Error& error) {
  const std::string text = fmt::format("{}: {}", Name(process), error.what());
  // A host that turns out to lack the data or the device must not end a job that did without it.
  if (const int host = hosts_.seats()[process].host; newcomers_.erase(host) > 0) {
    hosts_.Release(host, error.what());
    for (const int other : All()) {
      if (hosts_.seats()[other].host == host) members_[other] = {};
    }
    throw Disruption("host " + hosts_.HostName(host), text + "; that host is sent away");
  }
  if (error.kind() == Error::Kind::kRunFailed) Fail(process, text, true);
  // On one host, bad input is the same for all, and its message says where it is.
  throw Error(error.kind(), hosts_.IsOneHost() ? error.what() : text);
}

// A process that waits for others still reads its messages. So the culprit is one that does not
// answer.
void Cluster::OnStall() {
  const std::string wait =
      fmt::format("for {:g} s, the job's `wait_seconds`", recovery().wait_seconds());
  Halt();
  const auto first_silent = [&] {
    return std::ranges::find_if(members_, [](const Member& member) {
      return !member.committed && (member.running || member.begun);
    });
  };
  for (AwakeWatch watch; first_silent() != members_.end(); Receive()) {
    if (watch.Seconds() < kRollCallSeconds) continue;
    Blame(static_cast<int>(first_silent() - members_.begin()), "has kept the job waiting " + wait);
  }
  throw Disruption("the job", "every process has waited for another " + wait);
}

}  // namespace lionet
