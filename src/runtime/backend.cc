// What a back end gets where it has nothing better.
#include "runtime/backend.h"

#include "base/fail.h"
#include "runtime/chain.h"

namespace lionet {
namespace {

class CopiedReadout final : public Readout {
 public:
  CopiedReadout(Backend& backend, Buffer from) : copy_(from.size) { backend.Download(from, copy_); }

  std::span<const std::byte> bytes() override { return copy_; }

 private:
  std::vector<std::byte> copy_;
};

Error NoCommunicator(const DeviceInfo& device) {
  return BadInput(
      "{} has no NCCL here: `exchange: kNccl` needs CUDA workers, and a Lionet that was "
      "configured with --enable-nccl",
      device.name);
}

}  // namespace

std::vector<std::unique_ptr<Kernel>> Backend::Fuse(const std::vector<Chain>& chains) {
  return std::vector<std::unique_ptr<Kernel>>(chains.size());
}

std::shared_ptr<Readout> Backend::StartDownload(Buffer from) {
  return std::make_shared<CopiedReadout>(*this, from);
}

Allocation Backend::Map(const Descriptor& /*memory*/, uint64_t /*bytes*/) {
  throw RunFailed("the {} back end maps no other process's memory", info().kind);
}

std::shared_ptr<Fence> Backend::StartCopy(Buffer from, Buffer to) {
  Copy(from, to);
  return nullptr;
}

std::shared_ptr<Fence> Backend::Mark() {
  Finish();
  return nullptr;
}

std::string Backend::NewCommunicatorId(const std::string& /*interface*/) {
  throw NoCommunicator(info());
}

std::unique_ptr<Communicator> Backend::JoinCommunicator(const std::string& /*id*/, int /*rank*/,
                                                        int /*members*/,
                                                        const std::string& /*interface*/) {
  throw NoCommunicator(info());
}

}  // namespace lionet
