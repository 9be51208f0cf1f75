// The CUDA back end: cuBLASLt, cuDNN and the shared kernels, on one stream.
//
// LIONET_CUDNN=0 in the environment leaves cuDNN unused.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/cuda/cublas.h"
#include "backend/cuda/cudnn.h"
#include "backend/cuda/downloader.h"
#include "backend/cuda/fused_attention.h"
#include "backend/cuda/overlap.h"
#include "backend/cuda/shared_kernels.h"
#include "backend/cuda/tuner.h"
#include "backend/cuda/unfolded.h"
#include "backend/cuda/uploader.h"

namespace lionet::cuda {

// The libraries in use, with their versions: "cuBLASLt 13.1.0, cuDNN 9.19.0".
std::string Libraries();

class CudaBackend : public Backend {
 public:
  CudaBackend(DeviceInfo info, const cudaDeviceProp& device, const BackendOptions& options);
  ~CudaBackend() override;
  CudaBackend(const CudaBackend&) = delete;
  CudaBackend& operator=(const CudaBackend&) = delete;

  const DeviceInfo& info() const override { return info_; }
  std::set<DType> dtypes() const override { return kernels::kStoredTypes; }
  Precision precision() const override { return options_.precision; }
  void Anticipate(std::span<const Signature> signatures) override;
  std::unique_ptr<Kernel> Prepare(const Signature& signature) override;
  std::vector<std::unique_ptr<Kernel>> Fuse(const std::vector<Chain>& chains) override;
  Allocation Allocate(uint64_t bytes) override;
  std::optional<SharedAllocation> AllocateShared(uint64_t bytes) override;
  Allocation Map(const Descriptor& memory, uint64_t bytes) override;
  void Upload(std::span<const std::byte> from, Buffer to) override;
  void Download(Buffer from, std::span<std::byte> to) override;
  std::shared_ptr<Readout> StartDownload(Buffer from) override;
  void Copy(Buffer from, Buffer to) override;
  std::shared_ptr<Fence> StartCopy(Buffer from, Buffer to) override;
  void Finish() override;
  std::shared_ptr<Fence> Mark() override;
  std::function<void()> Capture(std::function<void()> enqueue) override;
#ifdef HAVE_NCCL
  std::string NewCommunicatorId(const std::string& interface) override;
  std::unique_ptr<Communicator> JoinCommunicator(const std::string& id, int rank, int members,
                                                 const std::string& interface) override;
#endif

  // All that Prepare chooses among, the shared kernels last. `signature` outlives the families.
  std::vector<Family> Families(const Signature& signature);
  std::unique_ptr<Kernel> Choose(const Signature& signature, const std::vector<Family>& families);
  SharedKernels& shared() { return shared_; }

  // Makes the device the calling thread's, and returns the stream.
  cudaStream_t Select() const;
  // Enqueues work, which in a graph waits only for what it must.
  void Order(const Arguments& touched, const std::function<void()>& enqueue) const;

 private:
  static bool SuitsFusedAttention(const Signature& signature);
  // Makes a kernel fit to be handed out.
  std::unique_ptr<Kernel> Bind(const Op& op, std::shared_ptr<Kernel> kernel) const;
  std::unique_ptr<Kernel> InTurn(const Chain& chain);
  std::optional<Unfolded> UnfoldedForm(const Signature& signature) const;
  std::vector<Candidate> CublasCandidates(const Signature& product);
  std::vector<Candidate> UnfoldedCandidates(const Unfolded& unfolded);
  std::vector<Candidate> CudnnCandidates(const Signature& signature);
  std::vector<Candidate> CudnnThenMap(const Signature& signature);

  DeviceInfo info_;
  BackendOptions options_;
  Stream stream_;
  SideStream copies_;
  bool has_copies_ = false;         // Whether that stream may still be at work.
  std::weak_ptr<Overlap> overlap_;  // That of the capture under way.
  Uploader uploader_;
  Downloader downloader_;
  SharedKernels shared_;
  TrialMemory trials_;  // Freed by whatever comes after preparing kernels.
  // Each library starts when it is first needed.
  std::optional<Cublas> cublas_;
  std::optional<Cudnn> cudnn_;
  // These hold the libraries' kernels, and so go before the libraries do.
  Tuner tuner_;
  FusedAttention attention_;
};

}  // namespace lionet::cuda
