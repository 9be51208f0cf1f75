#include "base/fault_point.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "base/fail.h"
#include "base/scheduler.h"

namespace lionet {
namespace {

int ConnectToDrill() {
  const char* path = std::getenv("LIONET_DRILL");
  if (path == nullptr) return -1;
  sockaddr_un address{AF_UNIX, {}};
  std::strncpy(address.sun_path, path, sizeof address.sun_path - 1);
  const int link = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  if (connect(link, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    throw BadInput("LIONET_DRILL is {}, but no drill listens there: {}", path,
                   std::strerror(errno));
  }
  return link;
}

}  // namespace

void FaultPoint(std::string_view place, int64_t step) {
  Scheduler::Current()->AtFaultPoint(place, step);
}

void Scheduler::AtFaultPoint(std::string_view place, int64_t step) {
  static const int kLink = ConnectToDrill();
  if (kLink < 0) return;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  const std::string line = fmt::format("{} {} {}", host.data(), step, place);
  send(kLink, line.data(), line.size(), MSG_NOSIGNAL);
  for (char answer = 0; recv(kLink, &answer, 1, 0) < 0 && errno == EINTR;) {
  }
}

}  // namespace lionet
