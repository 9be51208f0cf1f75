#include "backend/cuda/cublas.h"

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "backend/cuda/status.h"

namespace lionet::cuda {
namespace {

constexpr int kMaxCandidates = 16;
constexpr uint64_t kMaxWorkspace = uint64_t{32} << 20;

using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Preference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

void CheckCublas(cublasStatus_t status, std::string_view action = "describe a matrix product") {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw RunFailed("cuBLASLt could not {}: {}", action, cublasLtGetStatusString(status));
}

// cuBLASLt is column-major, so it sees the transpose of what is stored.
Layout MakeLayout(const TensorType& type) {
  const Shape& shape = type.shape;
  const cudaDataType element = type.dtype == DType::kBfloat16  ? CUDA_R_16BF
                               : type.dtype == DType::kFloat16 ? CUDA_R_16F
                                                               : CUDA_R_32F;
  const int64_t rows = shape.back();
  const int64_t columns = shape[shape.size() - 2];
  cublasLtMatrixLayout_t handle = nullptr;
  CheckCublas(cublasLtMatrixLayoutCreate(&handle, element, rows, columns, rows));
  Layout layout(handle);
  const auto set = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
    CheckCublas(cublasLtMatrixLayoutSetAttribute(handle, name, static_cast<const void*>(&value),
                                                 sizeof(value)));
  };
  if (shape.size() == 3) {
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(shape[0]));
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, rows * columns);
  }
  return layout;
}

Preference MakePreference(const Signature& signature) {
  cublasLtMatmulPreference_t handle = nullptr;
  CheckCublas(cublasLtMatmulPreferenceCreate(&handle));
  Preference preference(handle);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    CheckCublas(cublasLtMatmulPreferenceSetAttribute(handle, name, static_cast<const void*>(&value),
                                                     sizeof(value)));
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspace);
  // No kernel needs more, and this way a choice does not depend on how the weights are laid out.
  const uint64_t alignment = std::min<uint64_t>(signature.alignment, 128);
  for (const auto name :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(name, static_cast<uint32_t>(alignment));
  }
  if (signature.outputs[0].dtype != DType::kFloat32) {
    // The other schemes round the partial sums of a split product to the result's type.
    set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  }
  return preference;
}

// y = a b as cuBLASLt computes it: y' = b' a', with the bias running down each column of y'.
struct Product {
  Product(const Signature& signature, Precision precision)
      : a(MakeLayout(signature.inputs[0])),
        b(MakeLayout(signature.inputs[1])),
        y(MakeLayout(signature.outputs[0])),
        has_bias(signature.inputs.size() == 3 && signature.inputs[2].shape.size() == 1) {
    const auto& settings = std::get<op::MatMul>(signature.op);
    const auto compute = precision == Precision::kTf32 && !settings.exact
                             ? CUBLAS_COMPUTE_32F_FAST_TF32
                             : CUBLAS_COMPUTE_32F;
    cublasLtMatmulDesc_t handle = nullptr;
    CheckCublas(cublasLtMatmulDescCreate(&handle, compute, CUDA_R_32F));
    operation.reset(handle);
    Set(CUBLASLT_MATMUL_DESC_TRANSA, settings.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
    Set(CUBLASLT_MATMUL_DESC_TRANSB, settings.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (has_bias) {
      Set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      // The heuristics take the bias's alignment from its address, which is not yet known.
      Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, static_cast<uintptr_t>(signature.alignment));
    }
  }

  void Set(cublasLtMatmulDescAttributes_t name, auto value) const {
    CheckCublas(cublasLtMatmulDescSetAttribute(operation.get(), name,
                                               static_cast<const void*>(&value), sizeof(value)));
  }

  Layout a;
  Layout b;
  Layout y;
  bool has_bias;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
};

class CublasKernel : public Kernel {
 public:
  CublasKernel(cublasLtHandle_t handle, cudaStream_t stream, std::shared_ptr<Product> product,
               const cublasLtMatmulHeuristicResult_t& choice)
      : handle_(handle), stream_(stream), product_(std::move(product)), choice_(choice) {}

  void Enqueue(const Arguments& arguments) override {
    const std::vector<Buffer>& in = arguments.inputs;
    if (product_->has_bias) product_->Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, Address(in[2]));
    const float one = 1;
    const bool adds = in.size() == 3 && !product_->has_bias;
    const float beta = adds ? 1 : 0;
    void* y = Address(arguments.outputs[0]);
    void* workspace = scratch_bytes() > 0 ? Address(arguments.scratch) : nullptr;
    CheckCublas(cublasLtMatmul(handle_, product_->operation.get(), &one, Address(in[1]),
                               product_->b.get(), Address(in[0]), product_->a.get(), &beta,
                               adds ? Address(in[2]) : y, product_->y.get(), y, product_->y.get(),
                               &choice_.algo, workspace, scratch_bytes(), stream_),
                "run a matrix product");
  }

  uint64_t scratch_bytes() const override { return choice_.workspaceSize; }

  std::string implementation() const override {
    const auto get = [&](cublasLtMatmulAlgoConfigAttributes_t name) {
      int32_t value = 0;
      CheckCublas(cublasLtMatmulAlgoConfigGetAttribute(&choice_.algo, name, &value, sizeof(value),
                                                       nullptr));
      return value;
    };
    const int32_t split = get(CUBLASLT_ALGO_CONFIG_SPLITK_NUM);
    return fmt::format("cuBLASLt algorithm {} tile {}{}", get(CUBLASLT_ALGO_CONFIG_ID),
                       get(CUBLASLT_ALGO_CONFIG_TILE_ID),
                       split > 1 ? fmt::format(" split {}", split) : "");
  }

 private:
  cublasLtHandle_t handle_;
  cudaStream_t stream_;
  std::shared_ptr<Product> product_;
  cublasLtMatmulHeuristicResult_t choice_;
};

}  // namespace

Cublas::Cublas(cudaStream_t stream, Precision precision) : stream_(stream), precision_(precision) {
  cublasLtHandle_t handle = nullptr;
  CheckCublas(cublasLtCreate(&handle), "start");
  handle_.reset(handle, cublasLtDestroy);
}

std::vector<Candidate> Cublas::Candidates(const Signature& signature) const {
  for (const TensorType& input : signature.inputs) {
    if (std::ranges::max(input.shape) > std::numeric_limits<int32_t>::max()) return {};
  }
  const auto product = std::make_shared<Product>(signature, precision_);
  std::array<cublasLtMatmulHeuristicResult_t, kMaxCandidates> choices = {};
  int count = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle_.get(), product->operation.get(), product->b.get(), product->a.get(), product->y.get(),
      product->y.get(), MakePreference(signature).get(), kMaxCandidates, choices.data(), &count);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
  CheckCublas(status, "choose a matrix product");
  std::vector<Candidate> candidates;
  for (const cublasLtMatmulHeuristicResult_t& choice : std::span(choices).first(count)) {
    if (choice.state != CUBLAS_STATUS_SUCCESS) continue;
    candidates.emplace_back([this, product, choice] {
      return std::make_unique<CublasKernel>(handle_.get(), stream_, product, choice);
    });
  }
  return candidates;
}

std::string Cublas::Version() {
  const size_t version = cublasLtGetVersion();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace lionet::cuda
