// What a back end gets where it has nothing better.
#include "runtime/backend.h"

#include "base/fail.h"

namespace lionet {
namespace {

class CopiedReadout final : public Readout {
 public:
  CopiedReadout(Backend& backend, Buffer from) : copy_(from.size) { backend.Download(from, copy_); }

  std::span<const std::byte> bytes() override { return copy_; }

 private:
  std::vector<std::byte> copy_;
};

Error NoCollective(const DeviceInfo& device) {
  return BadInput(
      "{} has no all-reduce here: `exchange: kNccl` needs CUDA workers, and a Lionet that was "
      "configured with --enable-nccl",
      device.name);
}

}  // namespace

std::shared_ptr<Readout> Backend::StartDownload(Buffer from) {
  return std::make_shared<CopiedReadout>(*this, from);
}

std::string Backend::NewCollectiveId() { throw NoCollective(info()); }

std::unique_ptr<Collective> Backend::JoinCollective(const std::string& /*id*/, int /*rank*/,
                                                    int /*members*/) {
  throw NoCollective(info());
}

}  // namespace lionet
