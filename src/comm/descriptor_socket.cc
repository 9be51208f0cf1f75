#include "comm/descriptor_socket.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <utility>

#include "base/fail.h"
#include "comm/keys.h"

namespace lionet {
namespace {

constexpr size_t kMostDescriptors = 64;

// A message is the sender's number and then the password, with the descriptors beside them.
struct Envelope {
  Envelope(int& sender, std::string& password)
      : parts{{{&sender, sizeof sender}, {password.data(), password.size()}}} {
    header.msg_iov = parts.data();
    header.msg_iovlen = parts.size();
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  std::array<iovec, 2> parts;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMostDescriptors * sizeof(int))> control{};
  msghdr header{};
};

Descriptor OpenSocket() {
  return Descriptor(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

// `call` is bind or connect.
bool AtName(int (*call)(int, const sockaddr*, socklen_t), const Descriptor& socket,
            const std::string& name) {
  sockaddr_un address{AF_UNIX, {}};
  const size_t size = name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address),
              offsetof(sockaddr_un, sun_path) + 1 + size) == 0;
}

// Anyone may take the name of a process that has died.
bool IsOwnUser(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == geteuid();
}

}  // namespace

DescriptorSocket::DescriptorSocket(const std::string& name, std::string password)
    : password_(std::move(password)), socket_(OpenSocket()) {
  if (!AtName(bind, socket_, name) || listen(socket_.get(), SOMAXCONN) != 0) {
    throw RunFailed("cannot listen on a local socket: {}", std::strerror(errno));
  }
}

bool DescriptorSocket::Send(const std::string& name, const std::string& password, int sender,
                            std::span<const int> descriptors) {
  const Descriptor link = OpenSocket();
  if (descriptors.size() > kMostDescriptors || !AtName(connect, link, name) || !IsOwnUser(link)) {
    return false;
  }
  std::string text = password;
  Envelope envelope(sender, text);
  envelope.header.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
  cmsghdr& rights = *CMSG_FIRSTHDR(&envelope.header);
  rights.cmsg_level = SOL_SOCKET;
  rights.cmsg_type = SCM_RIGHTS;
  rights.cmsg_len = CMSG_LEN(descriptors.size_bytes());
  std::memcpy(CMSG_DATA(&rights), descriptors.data(), descriptors.size_bytes());
  return sendmsg(link.get(), &envelope.header, MSG_NOSIGNAL) > 0;
}

void DescriptorSocket::Receive() {
  while (Descriptor caller{accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
    if (IsOwnUser(caller)) callers_.push_back(std::move(caller));
  }
  for (Descriptor& caller : std::exchange(callers_, {})) {
    int sender = 0;
    std::string password(password_.size(), '\0');
    Envelope envelope(sender, password);
    if (recvmsg(caller.get(), &envelope.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) < 0) {
      if (errno == EAGAIN) callers_.push_back(std::move(caller));
      continue;
    }
    const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) continue;
    std::vector<int> numbers((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    std::memcpy(numbers.data(), CMSG_DATA(rights), numbers.size() * sizeof(int));
    std::vector<Descriptor> descriptors(numbers.begin(), numbers.end());
    if (SameSecret(password, password_)) received_[sender] = std::move(descriptors);
  }
}

std::vector<Descriptor> DescriptorSocket::Take(int sender) {
  Receive();
  return std::exchange(received_[sender], {});
}

void DescriptorSocket::Clear() {
  Receive();
  callers_.clear();
  received_.clear();
}

}  // namespace lionet
