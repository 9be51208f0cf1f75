#include "comm/network.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "base/fail.h"

namespace lionet {
namespace {

std::string Dotted(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(address, sizeof(sockaddr_in), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

// The name and the address of each one that is up.
std::vector<std::pair<std::string, std::string>> Interfaces() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) {
    throw RunFailed("cannot list this host's addresses: {}", std::strerror(errno));
  }
  std::vector<std::pair<std::string, std::string>> interfaces;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr != nullptr && entry->ifa_addr->sa_family == AF_INET &&
        (entry->ifa_flags & IFF_UP) != 0) {
      interfaces.emplace_back(entry->ifa_name, Dotted(entry->ifa_addr));
    }
  }
  freeifaddrs(list);
  return interfaces;
}

}  // namespace

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::optional<std::string> Resolve(const std::string& host) {
  addrinfo wanted{};
  wanted.ai_family = AF_INET;
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &wanted, &found) != 0) return std::nullopt;
  std::string ip = Dotted(found->ai_addr);
  freeaddrinfo(found);
  return ip;
}

bool IsLoopback(const std::string& ip) { return ip.starts_with("127."); }

bool IsOwnHost(const std::string& host) {
  if (host == HostName()) return true;
  const std::optional<std::string> ip = Resolve(host);
  return ip && (IsLoopback(*ip) || std::ranges::count(OwnAddresses(), *ip) > 0);
}

std::vector<std::string> OwnAddresses(const std::string& interface) {
  std::vector<std::string> addresses;
  for (const auto& [name, ip] : Interfaces()) {
    if (interface.empty() || interface == name) addresses.push_back(ip);
  }
  if (!std::ranges::all_of(addresses, IsLoopback)) std::erase_if(addresses, IsLoopback);
  if (addresses.size() > 1) {
    const std::optional<std::string> named = Resolve(HostName());
    std::stable_partition(addresses.begin(), addresses.end(),
                          [&](const std::string& ip) { return ip == named; });
  }
  return addresses;
}

std::string InterfaceWith(const std::string& ip) {
  for (const auto& [name, own] : Interfaces()) {
    if (own == ip || (IsLoopback(own) && IsLoopback(ip))) return name;
  }
  throw RunFailed("no interface of this host has the address {}", ip);
}

std::string SourceAddress(const std::string& ip) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(1);
  inet_pton(AF_INET, ip.c_str(), &address.sin_addr);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  // To connect a datagram socket only looks the route up.
  const int probe = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  const bool routed = connect(probe, generic, size) == 0 && getsockname(probe, generic, &size) == 0;
  const int error = errno;
  close(probe);
  if (!routed) throw RunFailed("there is no route to {}: {}", ip, std::strerror(error));
  return Dotted(generic);
}

}  // namespace lionet
