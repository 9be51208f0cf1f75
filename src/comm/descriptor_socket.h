// Hands open files to other processes of the host, which ZeroMQ cannot do. It is an abstract Unix
// socket, and so leaves nothing behind. Both ends must be of one user, and a sender must know the
// receiver's password.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/descriptor.h"

namespace lionet {

class DescriptorSocket {
 public:
  // Listens under `name`.
  DescriptorSocket(const std::string& name, std::string password);

  // It never waits. False if nobody of this user listens there.
  static bool Send(const std::string& name, const std::string& password, int sender,
                   std::span<const int> descriptors);
  // Those that have come last from the sender.
  std::vector<Descriptor> Take(int sender);
  // Closes all that has come.
  void Clear();

 private:
  void Receive();

  std::string password_;
  Descriptor socket_;
  std::vector<Descriptor> callers_;  // Those that have yet to speak.
  std::map<int, std::vector<Descriptor>> received_;
};

}  // namespace lionet
