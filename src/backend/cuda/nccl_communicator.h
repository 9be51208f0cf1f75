// The Communicator of CUDA devices. With LIONET_NCCL_SHARE_GPU set, NCCL takes each member for a
// host of its own, and so lets several use one GPU.
#pragma once

#include <memory>
#include <string>

#include "runtime/backend.h"

namespace lionet::cuda {

// As in Backend. The device is the calling thread's.
std::string NewNcclId(const std::string& interface);
std::unique_ptr<Communicator> JoinNccl(const std::string& id, int rank, int members,
                                       const std::string& interface);

}  // namespace lionet::cuda
