#include "backend/cuda/backend.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "backend/cuda/capture.h"
#include "backend/cuda/nccl_communicator.h"
#include "backend/cuda/sequence.h"
#include "backend/cuda/shared_memory.h"
#include "backend/kernels/tensor_product.h"
#include "base/build_info.h"
#include "base/text.h"
#include "runtime/chain.h"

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

// Whether the chain's first op has a library's kernels, which may be worth a second pass.
bool IsTimed(const Chain& chain) { return Flops(chain.first.op, chain.first.inputs) > 0; }

// cuDNN writes the type that it reads, and few of its engines can add a bias. This is the Map that
// does the rest of such a convolution, on its result as [R, F].
std::optional<Signature> MapAfterCudnn(const Signature& conv) {
  if (ConvolutionOf(conv.op) == nullptr) return std::nullopt;
  const int64_t filters = conv.outputs[0].shape.back();
  const Shape y = {conv.outputs[0].elements() / filters, filters};
  const DType dtype = conv.inputs[0].dtype;
  Signature map = {op::Map{y, {{{.op = Operator::kLoad}}, {}, {0}}},
                   {{y, dtype}},
                   {{y, conv.outputs[0].dtype}},
                   conv.alignment};
  if (conv.inputs.size() == 2) return map.inputs != map.outputs ? std::optional(map) : std::nullopt;
  Expression& sum = std::get<op::Map>(map.op).expression;
  sum.code.push_back({.op = Operator::kLoad, .index = 1});
  sum.code.push_back({.op = Operator::kAdd, .operands = {0, 1}});
  sum.results = {2};
  map.inputs.push_back({{1, filters}, dtype});
  return map;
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
      tuner_(stream_.get(), trials_, options,
             fmt::format("Lionet {}, {}, {}", Version(), info_.name, Libraries())),
      attention_(stream_.get(), trials_, shared_,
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
    if (const auto unfolded = UnfoldedForm(signature)) shared_.Anticipate(unfolded->plans());
    wanted.push_back(signature);
    if (const std::optional<Signature> map = MapAfterCudnn(signature)) wanted.push_back(*map);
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

// Which ops follow each other depends on how a job is laid out, and a chain's sums have another
// order than its ops'. So the same bits rule chains out.
std::vector<std::unique_ptr<Kernel>> CudaBackend::Fuse(const std::vector<Chain>& chains) {
  std::vector<std::unique_ptr<Kernel>> fused(chains.size());
  if (options_.deterministic) return fused;
  Select();
  std::vector<std::vector<kernels::Plan>> plans;
  std::vector<bool> is_open;
  std::vector<kernels::Plan> wanted;
  std::vector<Signature> rivals;
  for (const Chain& chain : chains) {
    std::vector<kernels::Plan>& own = plans.emplace_back(MakePlans(chain, shared_.limits()));
    is_open.push_back(!own.empty() && IsTimed(chain) && !tuner_.Recall(chain, own));
    if (is_open.back()) rivals.insert(rivals.end(), {chain.first, chain.second});
    wanted.insert(wanted.end(), own.begin(), own.end());
  }
  shared_.Anticipate(wanted);
  Anticipate(rivals);
  for (size_t i = 0; i < chains.size(); ++i) {
    const Chain& chain = chains[i];
    if (is_open[i] && !tuner_.Recall(chain, plans[i])) {
      tuner_.Race(chain, plans[i], *InTurn(chain), shared_);
    }
    if (auto kernel = plans[i].empty() ? nullptr : shared_.Prepare(plans[i][0])) {
      fused[i] = std::make_unique<BoundKernel>(*this, OpName(chain.first.op), std::move(kernel));
    }
  }
  return fused;
}

std::unique_ptr<Kernel> CudaBackend::InTurn(const Chain& chain) {
  const auto operands = [](kernels::Operand (*at)(int), size_t first, size_t count) {
    std::vector<kernels::Operand> list(count);
    for (size_t i = 0; i < count; ++i) list[i] = at(static_cast<int>(first + i));
    return list;
  };
  const size_t inputs = chain.first.inputs.size();
  const size_t outputs = chain.first.outputs.size();
  std::vector<kernels::Operand> read = operands(InputAt, inputs, chain.second.inputs.size());
  for (const auto& [input, result] : chain.results) read[input] = OutputAt(result);
  auto sequence = std::make_unique<Sequence>("the ops in turn");
  sequence->Add(Prepare(chain.first), operands(InputAt, 0, inputs), operands(OutputAt, 0, outputs));
  sequence->Add(Prepare(chain.second), read,
                operands(OutputAt, outputs, chain.second.outputs.size()));
  return sequence;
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
    families.emplace_back([&] { return CublasCandidates(signature); });
  } else if (ConvolutionOf(signature.op) != nullptr &&
             !SharedConvolutionWins(signature, options_)) {
    if (MapAfterCudnn(signature)) families.emplace_back([&] { return CudnnThenMap(signature); });
    if (signature.outputs[0].dtype == signature.inputs[0].dtype) {
      families.emplace_back([&] { return CudnnCandidates(signature); });
    }
    if (const std::optional<Signature> product = kernels::ProductOf(signature)) {
      families.emplace_back([this, product] { return CublasCandidates(*product); });
    } else if (const std::optional<Unfolded> unfolded = UnfoldedForm(signature)) {
      families.emplace_back([this, unfolded] { return UnfoldedCandidates(*unfolded); });
    }
  }
  families.emplace_back(
      [&] { return std::vector<Candidate>{[&] { return shared_.Prepare(signature); }}; });
  return families;
}

std::vector<Candidate> CudaBackend::CublasCandidates(const Signature& product) {
  if (!cublas_) cublas_.emplace(stream_.get(), options_.precision);
  return cublas_->Candidates(product);
}

// Only tensor cores multiply fast enough to pay for the copy.
std::optional<Unfolded> CudaBackend::UnfoldedForm(const Signature& signature) const {
  if (options_.precision == Precision::kFp32 || kernels::ProductOf(signature)) return std::nullopt;
  return Unfolded::Of(signature, shared_.limits());
}

std::vector<Candidate> CudaBackend::UnfoldedCandidates(const Unfolded& unfolded) {
  std::vector<Candidate> candidates = CublasCandidates(unfolded.product());
  for (Candidate& candidate : candidates) {
    candidate = [this, build = candidate, unfolded] { return unfolded.Around(build(), shared_); };
  }
  return candidates;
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

std::vector<Candidate> CudaBackend::CudnnThenMap(const Signature& signature) {
  Signature plain = signature;
  plain.inputs.resize(2);
  plain.outputs[0].dtype = plain.inputs[0].dtype;
  std::vector<Candidate> candidates = CudnnCandidates(plain);
  for (Candidate& candidate : candidates) {
    candidate = [this, build = candidate,
                 map = MapAfterCudnn(signature).value()]() -> std::unique_ptr<Kernel> {
      std::unique_ptr<Kernel> conv = build();
      if (conv == nullptr) return nullptr;
      auto sequence = std::make_unique<Sequence>(conv->implementation() + ", then a map");
      const bool has_bias = map.inputs.size() == 2;
      std::vector inputs = {has_bias ? OutputAt(0) : sequence->Reserve(map.inputs[0].bytes())};
      sequence->Add(std::move(conv), {InputAt(0), InputAt(1)}, inputs);
      if (has_bias) inputs.push_back(InputAt(2));
      sequence->Add(shared_.Prepare(map), inputs, {OutputAt(0)});
      return sequence;
    };
  }
  return candidates;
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
