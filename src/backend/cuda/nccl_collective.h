// All-reduce through NCCL, in a build with --enable-nccl.
//
// NCCL refuses two members on one GPU. For tests, LIONET_NCCL_SHARE_GPU=1 in the environment makes
// it take each member for a host of its own, which it reaches over the loopback interface.
#pragma once

#include <memory>
#include <string>

#include "backend/cuda/status.h"

namespace lionet::cuda {

std::string NewNcclId();
std::unique_ptr<Collective> JoinNccl(const std::string& id, int rank, int members,
                                     cudaStream_t main);

}  // namespace lionet::cuda
