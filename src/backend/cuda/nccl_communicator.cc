#include "backend/cuda/nccl_communicator.h"

#include <nccl.h>

#include <cstdlib>
#include <cstring>

#include "backend/cuda/side_stream.h"

namespace lionet::cuda {
namespace {

// False while a call that does not block is still at work.
bool IsDone(ncclResult_t status, std::string_view action) {
  if (status == ncclSuccess || status == ncclInProgress) return status == ncclSuccess;
  throw RunFailed("NCCL could not {}: {}. {}", action, ncclGetErrorString(status),
                  ncclGetLastError(nullptr));
}

std::string Version() {
  int version = 0;
  ncclGetVersion(&version);
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

// NCCL reads these at its first call. The user's own choice of interface stands.
void Configure(int rank, const std::string& interface) {
  setenv("NCCL_SOCKET_IFNAME", ("=" + interface).c_str(), 0);
  if (std::getenv("LIONET_NCCL_SHARE_GPU") == nullptr) return;
  setenv("NCCL_HOSTID", fmt::format("lionet-worker-{}", rank).c_str(), 1);
}

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(const ncclUniqueId& id, int rank, int members) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t communicator = nullptr;
    const ncclResult_t status = ncclCommInitRankConfig(&communicator, members, id, rank, &config);
    communicator_.reset(communicator);
    HasJoined(status);
  }

  bool Idle() override {
    ncclResult_t status = ncclSuccess;
    IsDone(ncclCommGetAsyncError(communicator_.get(), &status), "tell its state");
    if (!joined_) return joined_ = HasJoined(status);
    if (!IsDone(status, "carry tensors between the workers")) return false;
    const cudaError_t stream = cudaStreamQuery(stream_.get());
    if (stream != cudaErrorNotReady) Check(stream, "run NCCL's copies");
    return stream == cudaSuccess;
  }

  void Start(std::span<const Transfer> batch) override {
    IsDone(ncclGroupStart(), "begin a batch");
    for (const auto& [peer, outgoing, buffer] : batch) {
      ncclComm_t link = communicator_.get();
      IsDone(outgoing
                 ? ncclSend(Address(buffer), buffer.size, ncclUint8, peer, link, stream_.get())
                 : ncclRecv(Address(buffer), buffer.size, ncclUint8, peer, link, stream_.get()),
             "take a transfer");
    }
    IsDone(ncclGroupEnd(), "start a batch");
  }

 private:
  static bool HasJoined(ncclResult_t status) {
    if (status != ncclInvalidUsage) return IsDone(status, "join the workers");
    // A restart would meet the same refusal.
    const std::string reason = ncclGetLastError(nullptr);
    const bool shares_gpu = reason.find("Duplicate GPU") != std::string::npos;
    throw BadInput("NCCL refused these workers{}: {}",
                   shares_gpu ? ", as `exchange: kNccl` takes a GPU for each" : "", reason);
  }

  Stream stream_ = MakeStream();
  // Unlike ncclCommDestroy, aborting does not wait for peers, which may be dead.
  Owned<ncclComm_t, ncclCommAbort> communicator_;
  bool joined_ = false;
};

}  // namespace

// NCCL's own id, and then its version.
std::string NewNcclId(const std::string& interface) {
  Configure(0, interface);
  ncclUniqueId id;
  IsDone(ncclGetUniqueId(&id), "start");
  return std::string(id.internal, sizeof id.internal) + Version();
}

std::unique_ptr<Communicator> JoinNccl(const std::string& id, int rank, int members,
                                       const std::string& interface) {
  Configure(rank, interface);
  ncclUniqueId unique;
  if (const std::string first = id.substr(sizeof unique.internal); first != Version()) {
    throw BadInput("this host has NCCL {}, but worker 0's has {}; give all hosts the same",
                   Version(), first);
  }
  std::memcpy(unique.internal, id.data(), sizeof unique.internal);
  return std::make_unique<NcclCommunicator>(unique, rank, members);
}

}  // namespace lionet::cuda
