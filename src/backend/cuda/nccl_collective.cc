#include "backend/cuda/nccl_collective.h"

#include <glog/logging.h>
#include <nccl.h>

#include <cstdlib>
#include <cstring>

#include "backend/cuda/side_stream.h"

namespace lionet::cuda {
namespace {

void CheckNccl(ncclResult_t status, std::string_view action) {
  if (status == ncclSuccess) return;
  throw RunFailed("NCCL could not {}: {}. {}", action, ncclGetErrorString(status),
                  ncclGetLastError(nullptr));
}

// NCCL reads these at its first call.
void PrepareToShareGpu(int rank) {
  if (std::getenv("LIONET_NCCL_SHARE_GPU") == nullptr) return;
  setenv("NCCL_HOSTID", fmt::format("lionet-worker-{}", rank).c_str(), 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
}

class NcclCollective final : public Collective {
 public:
  NcclCollective(const ncclUniqueId& id, int rank, int members, cudaStream_t main) : stream_(main) {
    ncclComm_t communicator = nullptr;
    const ncclResult_t status = ncclCommInitRank(&communicator, members, id, rank);
    if (status == ncclInvalidUsage) {  // A restart would meet the same refusal.
      throw BadInput("`exchange: kNccl` takes a GPU for each worker, and NCCL refused these: {}",
                     ncclGetLastError(nullptr));
    }
    CheckNccl(status, "join the workers");
    communicator_.reset(communicator);
  }

  void StartAllReduce(Buffer floats) override {
    CheckNccl(ncclAllReduce(Address(floats), Address(floats), floats.size / sizeof(float),
                            ncclFloat32, ncclSum, communicator_.get(), stream_.Fork()),
              "sum the gradients");
  }

  void Join() override { stream_.Join(); }

 private:
  SideStream stream_;
  // Unlike ncclCommDestroy, aborting does not wait for peers, which may be dead.
  Owned<ncclComm_t, ncclCommAbort> communicator_;
};

}  // namespace

std::string NewNcclId() {
  PrepareToShareGpu(0);
  ncclUniqueId id;
  CheckNccl(ncclGetUniqueId(&id), "start");
  return {id.internal, sizeof id.internal};
}

std::unique_ptr<Collective> JoinNccl(const std::string& id, int rank, int members,
                                     cudaStream_t main) {
  PrepareToShareGpu(rank);
  ncclUniqueId unique;
  CHECK_EQ(id.size(), sizeof unique.internal);
  std::memcpy(unique.internal, id.data(), id.size());
  return std::make_unique<NcclCollective>(unique, rank, members, main);
}

}  // namespace lionet::cuda
