#include "driver/agent.h"

#include <sched.h>
#include <unistd.h>

#include <deque>
#include <iostream>
#include <sstream>

#include "base/build_info.h"
#include "base/fail.h"
#include "base/text.h"
#include "comm/agent_link.h"
#include "comm/mailbox.h"
#include "comm/network.h"
#include "driver/agents.h"
#include "driver/children.h"
#include "driver/console.h"
#include "driver/host_file.h"
#include "driver/stop_signals.h"
#include "job/site.h"
#include "job/text_format.h"
#include "lionet/run.h"

namespace lionet {
namespace {

constexpr double kConnectSeconds = 8;

JoinKey ReadKey(const std::string& file) {
  if (file == "-") return JoinKey::Read(std::cin, "standard input");
  std::istringstream text(PlainText({file}, ReadTextFile(file, "key file")));
  return JoinKey::Read(text, file);
}

wire::AgentMessage Introduction(const AgentOptions& options, const std::string& driver_ip) {
  wire::AgentMessage message;
  wire::Join& join = *message.mutable_join();
  join.set_version(Version());
  join.set_name(HostName());
  if (options.launched_as) join.set_launched_as(*options.launched_as);
  join.set_slots(options.slots.value_or(1));
  join.set_devices(options.devices.value_or(""));
  join.set_cores(UsableCores());
  join.set_ip(SourceAddress(driver_ip));
  join.set_driver_ip(driver_ip);
  return message;
}

class Agent {
 public:
  Agent(const AgentOptions& options, DriverLink& driver) : options_(options), driver_(driver) {}

  // Returns the driver's parting words.
  wire::Dismiss Serve() {
    for (bool stopping = false;;) {
      if (StopSignals::Insistent()) throw Interrupted(SIGINT);
      wire::AgentMessage news;
      if (const std::optional<Children::Ending> ending = children_.Reap()) {
        news.mutable_ended()->set_process(numbers_[ending->child]);
        news.mutable_ended()->set_clean(ending->clean);
        news.mutable_ended()->set_how(ending->how);
        driver_.Send(news);
      } else if (StopSignals::Received() != 0 && !std::exchange(stopping, true)) {
        if (children_.AllEnded()) throw Interrupted(StopSignals::Received());
        news.set_stop(true);
        driver_.Send(news);
      } else if (const auto order =
                     driver_.Receive(std::chrono::milliseconds(waiting_.empty() ? 50 : 0))) {
        if (order->has_dismiss()) return order->dismiss();
        if (order->has_start()) Accept(order->start());
      } else if (!waiting_.empty()) {
        StartNext();
      }
    }
  }

 private:
  void Accept(const wire::Start& start) {
    // A host without the driver's working directory may still have the data below its own.
    std::error_code absent;
    std::filesystem::current_path(start.directory(), absent);
    const SiteSettings site = ReadSiteSettings();
    for (wire::Ticket ticket : start.tickets()) {
      if (site.first_port != 0) *ticket.mutable_ports() = PortsOf(site);
      waiting_.push_back(std::move(ticket));
    }
    if (!options_.launched_as) Say("Filling " + Counted(start.tickets_size(), "slot"));
  }

  // One at a time, so that heartbeats go on while a busy host starts many.
  void StartNext() {
    const wire::Ticket& ticket = waiting_.front();
    wire::AgentMessage news;
    news.mutable_started()->set_process(ticket.number());
    news.mutable_started()->set_pid(
        children_.Spawn({options_.program, "process"}, ticket.SerializeAsString()));
    driver_.Send(news);
    numbers_.push_back(ticket.number());
    waiting_.pop_front();
  }

  const AgentOptions& options_;
  DriverLink& driver_;
  std::deque<wire::Ticket> waiting_;
  Children children_;
  std::vector<int> numbers_;  // By child.
};

}  // namespace

void RunAgent(const AgentOptions& options) {
  if (options.devices) ParseDeviceList(*options.devices);
  DriverLink driver(options.address, ReadKey(options.key_file), kConnectSeconds);
  RaiseDescriptorLimit();
  const StopSignals signals;
  driver.Send(Introduction(options, driver.driver_ip()));
  if (!options.launched_as) Say("Reached the driver at " + driver.driver_ip());
  wire::AgentMessage last;
  wire::Dismiss dismiss;
  try {
    dismiss = Agent(options, driver).Serve();
  } catch (const Error& error) {
    last.set_left(fmt::format("its agent gave up: {}", error.what()));
    driver.Send(last);
    throw;
  }
  last.set_left("it was dismissed");
  driver.Send(last);
  // A launcher would only add its own complaints to what the driver prints.
  if (!dismiss.error().empty() && !options.launched_as) throw RunFailed("{}", dismiss.error());
}

int UsableCores() {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  sched_getaffinity(0, sizeof cores, &cores);
  return CPU_COUNT(&cores);
}

}  // namespace lionet
