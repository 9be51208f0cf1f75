#include "backend/cuda/backend.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "backend/cuda/capture.h"
#include "backend/cuda/nccl_communicator.h"
#include "backend/cuda/shared_memory.h"
#include "base/build_info.h"
#include "base/text.h"

namespace lionet::cuda {
namespace {

using kernels::kSyncAfterEachKernel;

bool CudnnIsWanted() {
#ifdef HAVE_CUDNN
  const char* setting = std::getenv("LIONET_CUDNN");
  return setting == nullptr || std::string_view(setting) != "0";
#else
  return false;
#endif
}

Stream MakeStreamOn(int device) {
  Check(cudaSetDevice(device), "open the device");
  return MakeStream();
}

// Where nothing may be timed. Up to 64 channels, cuDNN's first float32 choice took 1.4 to 4.7 times
// as long as the shared kernel on an H200.
bool SharedConvolutionWins(const Signature& signature, const BackendOptions& options) {
  const auto few = [](const TensorType& type) { return type.shape.back() <= 64; };
  return options.deterministic && options.precision == Precision::kFp32 &&
         std::ranges::all_of(signature.inputs, few) && few(signature.outputs[0]);
}

// y [R, F], bias [F] -> y + bias.
Signature BiasSignature(const Signature& conv) {
  const int64_t filters = conv.outputs[0].shape.back();
  const Shape y = {conv.outputs[0].elements() / filters, filters};
  const Expression sum = {.code = {{.op = Operator::kLoad, .index = 0},
                                   {.op = Operator::kLoad, .index = 1},
                                   {.op = Operator::kAdd, .operands = {0, 1}}},
                          .draws = {},
                          .results = {2}};
  const DType dtype = conv.outputs[0].dtype;
  return {op::Map{y, sum}, {{y, dtype}, {{1, filters}, dtype}}, {{y, dtype}}, conv.alignment};
}

// A convolution without its bias, and then the bias added in place.
class ThenBias : public Kernel {
 public:
  ThenBias(std::unique_ptr<Kernel> conv, std::unique_ptr<Kernel> add)
      : conv_(std::move(conv)), add_(std::move(add)) {}

  void Enqueue(const Arguments& arguments) override {
    const auto& [in, out, scratch] = arguments;
    conv_->Enqueue({{in[0], in[1]}, out, scratch});
    add_->Enqueue({{out[0], in[2]}, out, scratch});
  }

  uint64_t scratch_bytes() const override {
    return std::max(conv_->scratch_bytes(), add_->scratch_bytes());
  }
  std::string implementation() const override { return conv_->implementation() + ", then bias"; }

 private:
  std::unique_ptr<Kernel> conv_;
  std::unique_ptr<Kernel> add_;
};

// What Prepare hands out: a kernel that may be enqueued whichever device the thread last used.
class BoundKernel : public Kernel {
 public:
  BoundKernel(const CudaBackend& backend, std::string_view op, std::shared_ptr<Kernel> kernel)
      : backend_(backend), op_(op), kernel_(std::move(kernel)) {}

  void Enqueue(const Arguments& arguments) override {
    cudaStream_t stream = backend_.Select();
    kernel_->Enqueue(arguments);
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

std::string Libraries() {
  std::string text = "cuBLASLt " + Cublas::Version();
#ifdef HAVE_CUDNN
  if (CudnnIsWanted()) text += ", cuDNN " + Cudnn::Version();
#endif
  return text;
}

CudaBackend::CudaBackend(DeviceInfo info, const cudaDeviceProp& device,
                         const BackendOptions& options)
    : info_(std::move(info)),
      options_(options),
      stream_(MakeStreamOn(info_.index)),
      copies_(stream_.get()),
      uploader_(stream_.get()),
      downloader_(stream_.get()),
      shared_(device, stream_.get(), options.cache_folder),
      tuner_(stream_.get(), options,
             fmt::format("Lionet {}, {}, {}", Version(), info_.name, Libraries())),
      attention_(stream_.get(), shared_,
                 [this](const Signature& signature) { return CudnnCandidates(signature); }) {}

// The members' memory and code must outlast the work that uses them.
CudaBackend::~CudaBackend() {
  cudaSetDevice(info_.index);
  cudaStreamSynchronize(stream_.get());
}

void CudaBackend::Anticipate(std::span<const Signature> signatures) {
  std::vector<Signature> wanted;
  for (const Signature& signature : signatures) {
    if (Tuner::LibraryWillDo(signature) || MayFuse(signature)) continue;
    wanted.push_back(signature);
    if (ConvolutionOf(signature.op) != nullptr && signature.inputs.size() == 3) {
      wanted.push_back(BiasSignature(signature));
    }
  }
  shared_.Anticipate(wanted);
}

bool CudaBackend::MayFuse(const Signature& signature) {
  return FusedAttention::Suits(signature) && IsNarrow(signature) && signature.alignment >= 16 &&
         CudnnIsWanted();
}

std::unique_ptr<Kernel> CudaBackend::Prepare(const Signature& signature) {
  if (MayFuse(signature)) {
    Select();
    if (auto fused = attention_.Prepare(signature)) {
      return std::make_unique<BoundKernel>(*this, OpName(signature.op), std::move(fused));
    }
  }
  return Choose(signature, Families(signature));
}

std::unique_ptr<Kernel> CudaBackend::Choose(const Signature& signature,
                                            const std::vector<Family>& families) {
  Select();
  return std::make_unique<BoundKernel>(
      *this, OpName(signature.op),
      families.size() == 1 ? shared_.Prepare(signature) : tuner_.Choose(signature, families));
}

std::vector<Family> CudaBackend::Families(const Signature& signature) {
  std::vector<Family> families;
  if (std::holds_alternative<op::MatMul>(signature.op)) {
    families.emplace_back([&] {
      if (!cublas_) cublas_.emplace(stream_.get(), options_.precision);
      return cublas_->Candidates(signature);
    });
  } else if (ConvolutionOf(signature.op) != nullptr &&
             !SharedConvolutionWins(signature, options_)) {
    // Few of cuDNN's float32 engines can add a bias themselves.
    if (signature.inputs.size() == 3)
      families.emplace_back([&] { return CudnnThenBias(signature); });
    families.emplace_back([&] { return CudnnCandidates(signature); });
  }
  families.emplace_back(
      [&] { return std::vector<Candidate>{[&] { return shared_.Prepare(signature); }}; });
  return families;
}

std::vector<Candidate> CudaBackend::CudnnCandidates([[maybe_unused]] const Signature& signature) {
#ifdef HAVE_CUDNN
  if (CudnnIsWanted()) {
    if (!cudnn_) cudnn_.emplace(stream_.get(), options_);
    return ConvolutionOf(signature.op) != nullptr ? cudnn_->Candidates(signature)
                                                  : cudnn_->AttentionCandidates(signature);
  }
#endif
  return {};
}

std::vector<Candidate> CudaBackend::CudnnThenBias(const Signature& signature) {
  Signature unbiased = signature;
  unbiased.inputs.pop_back();
  std::vector<Candidate> candidates = CudnnCandidates(unbiased);
  for (Candidate& candidate : candidates) {
    candidate = [this, build = candidate,
                 add = BiasSignature(signature)]() -> std::unique_ptr<Kernel> {
      std::unique_ptr<Kernel> conv = build();
      if (conv == nullptr) return nullptr;
      return std::make_unique<ThenBias>(std::move(conv), shared_.Prepare(add));
    };
  }
  return candidates;
}

Allocation CudaBackend::Allocate(uint64_t bytes) {
  Select();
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
  Check(cudaMemcpyAsync(Address(to), Address(from), from.size, cudaMemcpyDeviceToDevice, Select()),
        "copy on the device");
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
  if (kSyncAfterEachKernel) return enqueue;
  const auto graph = std::make_shared<Graph>(CaptureGraph(Select(), enqueue));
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

cudaStream_t CudaBackend::Select() const {
  Check(cudaSetDevice(info_.index), "select the device");
  return stream_.get();
}

}  // namespace lionet::cuda
