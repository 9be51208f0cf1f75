// This host's IPv4 addresses and routes.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace lionet {

std::string HostName();

// A name's or a dotted number's address, as a dotted number.
std::optional<std::string> Resolve(const std::string& host);

bool IsLoopback(const std::string& ip);

// Whether the name or number leads to this very host.
bool IsOwnHost(const std::string& host);

// The addresses at which other hosts might reach this one, with the one that its name stands for
// first. Loopback is there only if nothing else is. A non-empty `interface` leaves out all others.
std::vector<std::string> OwnAddresses(const std::string& interface = "");

// The name of this host's interface that has that address, such as "eth0".
std::string InterfaceWith(const std::string& ip);

// The address that this host's packets to `ip` come from. Sends nothing.
std::string SourceAddress(const std::string& ip);

}  // namespace lionet
