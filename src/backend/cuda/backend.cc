#include "backend/cuda/backend.h"

#include <utility>

#include "backend/cuda/capture.h"
#include "backend/cuda/nccl_communicator.h"
#include "backend/cuda/shared_memory.h"
#include "base/build_info.h"
#include "base/text.h"

namespace lionet::cuda {
namespace {

using kernels::kSyncAfterEachKernel;

Stream MakeStreamOn(int device) {
  Check(cudaSetDevice(device), "open the device");
  return MakeStream();
}

// What Prepare hands out: a kernel that may be enqueued whichever device the thread last used.
class BoundKernel : public Kernel {
 public:
  BoundKernel(const CudaBackend& backend, std::string_view op, std::shared_ptr<Kernel> kernel)
      : backend_(backend), op_(op), kernel_(std::move(kernel)) {}

  void Enqueue(const Arguments& arguments) override {
    cudaStream_t stream = backend_.Select();
    backend_.Order(arguments, [&] { kernel_->Enqueue(arguments); });
    if (kSyncAfterEachKernel) {
      Check(cudaStreamSynchronize(stream), fmt::format("run {} by {}", op_, implementation()));
    }
  }

  uint64_t scratch_bytes() const override { return kernel_->scratch_bytes(); }
  std::string implementation() const override { return kernel_->implementation(); }

 private:
  const CudaBackend& backend_;
  std::string_view op_;
  std::shared_ptr<Kernel> kernel_;
};

class EventFence final : public Fence {
 public:
  EventFence(cudaStream_t marked, cudaStream_t main) : main_(main) {
    Check(cudaEventRecord(event_.get(), marked), "mark a stream");
  }

  bool ready() const override {
    const cudaError_t status = cudaEventQuery(event_.get());
    if (status != cudaErrorNotReady) Check(status, "finish its work");
    return status == cudaSuccess;
  }
  void Join() override { Check(cudaStreamWaitEvent(main_, event_.get(), 0), "order two streams"); }

 private:
  cudaStream_t main_;
  Event event_ = MakeEvent(cudaEventDisableTiming);
};

}  // namespace

CudaBackend::CudaBackend(DeviceInfo info, const cudaDeviceProp& device,
                         const BackendOptions& options)
    : info_(std::move(info)),
      options_(options),
      stream_(MakeStreamOn(info_.index)),
      copies_(stream_.get()),
      uploader_(stream_.get()),
      downloader_(stream_.get()),
      shared_(device, stream_.get(), options),
      tuner_(stream_.get(), trials_, options,
             fmt::format("Lionet {}, {}, {}", Version(), info_.name, Libraries())),
      attention_(stream_.get(), trials_, shared_,
                 [this](const Signature& signature) { return CudnnCandidates(signature); }) {}

// The members' memory and code must outlast the work that uses them.
CudaBackend::~CudaBackend() {
  cudaSetDevice(info_.index);
  cudaStreamSynchronize(stream_.get());
}

std::unique_ptr<Kernel> CudaBackend::Prepare(const Signature& signature) {
  if (SuitsFusedAttention(signature)) {
    Select();
    if (auto fused = attention_.Prepare(signature)) {
      return Bind(signature.op, std::move(fused));
    }
  }
  return Choose(signature, Families(signature));
}

std::unique_ptr<Kernel> CudaBackend::Choose(const Signature& signature,
                                            const std::vector<Family>& families) {
  Select();
  return Bind(signature.op, families.size() == 1 ? shared_.Prepare(signature)
                                                 : tuner_.Choose(signature, families));
}

std::unique_ptr<Kernel> CudaBackend::Bind(const Op& op, std::shared_ptr<Kernel> kernel) const {
  return std::make_unique<BoundKernel>(*this, OpName(op), std::move(kernel));
}

Allocation CudaBackend::Allocate(uint64_t bytes) {
  Select();
  trials_ = {};
  Allocation allocation = TryAllocate(bytes);
  if (allocation.size > 0) return allocation;
  size_t free = 0;
  size_t total = 0;
  Check(cudaMemGetInfo(&free, &total), "measure the free memory");
  throw RunFailed(
      "cuda:{} ({}) is out of memory: {} are needed, and {} of its {} are free; use a "
      "smaller batch, or fewer processes on this GPU",
      info_.index, info_.name, FormatBytes(bytes), FormatBytes(free), FormatBytes(total));
}

std::optional<SharedAllocation> CudaBackend::AllocateShared(uint64_t bytes) {
  Select();
  trials_ = {};
  return cuda::AllocateShared(info_.index, bytes);
}

Allocation CudaBackend::Map(const Descriptor& memory, uint64_t bytes) {
  Select();
  return MapShared(info_.index, memory, bytes);
}

void CudaBackend::Upload(std::span<const std::byte> from, Buffer to) {
  Select();
  uploader_.Upload(from, to);
}

void CudaBackend::Download(Buffer from, std::span<std::byte> to) {
  Check(cudaMemcpyAsync(to.data(), Address(from), to.size(), cudaMemcpyDeviceToHost, Select()),
        "copy from the device");
  Finish();
}

std::shared_ptr<Readout> CudaBackend::StartDownload(Buffer from) {
  Select();
  return downloader_.Start(from);
}

void CudaBackend::Copy(Buffer from, Buffer to) {
  Order({{from}, {to}, {}}, [&] {
    Check(
        cudaMemcpyAsync(Address(to), Address(from), from.size, cudaMemcpyDeviceToDevice, Select()),
        "copy on the device");
  });
}

std::shared_ptr<Fence> CudaBackend::StartCopy(Buffer from, Buffer to) {
  cudaStream_t main = Select();
  has_copies_ = true;
  Check(cudaMemcpyAsync(Address(to), Address(from), from.size, cudaMemcpyDeviceToDevice,
                        copies_.Fork()),
        "copy on the device");
  return std::make_shared<EventFence>(copies_.get(), main);
}

void CudaBackend::Finish() {
  cudaStream_t main = Select();
  if (std::exchange(has_copies_, false)) copies_.Join();
  Check(cudaStreamSynchronize(main), "finish its work");
}

std::shared_ptr<Fence> CudaBackend::Mark() {
  cudaStream_t main = Select();
  return std::make_shared<EventFence>(main, main);
}

std::function<void()> CudaBackend::Capture(std::function<void()> enqueue) {
  trials_ = {};
  if (kSyncAfterEachKernel) return enqueue;
  const auto overlap = std::make_shared<Overlap>(Select());
  overlap_ = overlap;
  const auto graph = std::make_shared<Graph>(CaptureGraph(Select(), [&] {
    enqueue();
    overlap->Join();
  }));
  return [this, graph] { Check(cudaGraphLaunch(graph->get(), Select()), "launch a graph"); };
}

#ifdef HAVE_NCCL
std::string CudaBackend::NewCommunicatorId(const std::string& interface) {
  Select();
  return NewNcclId(interface);
}

std::unique_ptr<Communicator> CudaBackend::JoinCommunicator(const std::string& id, int rank,
                                                            int members,
                                                            const std::string& interface) {
  Select();
  return JoinNccl(id, rank, members, interface);
}
#endif

void CudaBackend::Order(const Arguments& touched, const std::function<void()>& enqueue) const {
  const std::shared_ptr<Overlap> overlap = overlap_.lock();
  overlap ? overlap->Add(touched, enqueue) : enqueue();
}

cudaStream_t CudaBackend::Select() const {
  Check(cudaSetDevice(info_.index), "select the device");
  return stream_.get();
}

}  // namespace lionet::cuda
