#include "launch/agent.h"

#include <unistd.h>

#include <iostream>
#include <sstream>

#include "base/build_info.h"
#include "base/cores.h"
#include "base/fail.h"
#include "base/text.h"
#include "comm/agent_link.h"
#include "comm/network.h"
#include "job/parse/text_format.h"
#include "job/site.h"
#include "launch/agents.h"
#include "launch/console.h"
#include "launch/local_processes.h"
#include "launch/stop_signals.h"
#include "lionet/run.h"
#include "runtime/devices.h"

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
  // The driver divides these among the workers here.
  const std::optional<int> threads = RequestedThreads();
  join.set_cores(threads ? *threads * join.slots() : UsableCores());
  join.set_ip(SourceAddress(driver_ip));
  join.set_driver_ip(driver_ip);
  return message;
}

// A host without the driver's working directory may still have the data below its own.
wire::Start ForThisHost(wire::Start order) {
  std::error_code absent;
  std::filesystem::current_path(order.directory(), absent);
  const SiteSettings site = ReadSiteSettings();
  for (wire::Ticket& ticket : *order.mutable_tickets()) {
    if (site.first_port != 0) *ticket.mutable_ports() = PortsOf(site);
  }
  return order;
}

// Returns the driver's parting words.
wire::Dismiss Serve(const AgentOptions& options, DriverLink& driver) {
  LocalProcesses local({options.program, "process"}, std::make_unique<Children>());
  for (bool leaving = false;;) {
    if (StopSignals::Insistent()) throw Interrupted(SIGINT);
    if (StopSignals::Received() != 0 && !std::exchange(leaving, true)) {
      if (local.empty()) throw Interrupted(StopSignals::Received());
      wire::AgentMessage news;
      news.set_leave(true);
      driver.Send(news);
    }
    const std::optional<wire::AgentMessage> news = local.Poll();
    if (news) driver.Send(*news);
    const auto order = driver.Receive(std::chrono::milliseconds(news               ? 0
                                                                : local.has_work() ? 2
                                                                                   : 20));
    if (!order) continue;
    if (order->has_dismiss()) return order->dismiss();
    local.Accept(ForThisHost(order->start()));
    if (const int count = order->start().tickets_size(); count > 0 && !options.launched_as) {
      PrintLine("Filling " + Counted(count, "slot"));
    }
  }
}

}  // namespace

void RunAgent(const AgentOptions& options) {
  if (options.devices) ParseDeviceList(*options.devices);
  DriverLink driver(options.address, ReadKey(options.key_file), kConnectSeconds);
  const StopSignals signals;
  driver.Send(Introduction(options, driver.driver_ip()));
  if (!options.launched_as) PrintLine("Reached the driver at " + driver.driver_ip());
  wire::AgentMessage last;
  wire::Dismiss dismiss;
  try {
    dismiss = Serve(options, driver);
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

}  // namespace lionet
