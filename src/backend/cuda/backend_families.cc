// What the libraries can offer for an op, beside the shared kernel.
#include <algorithm>
#include <cstdlib>
#include <utility>

#include "backend/cuda/backend.h"
#include "backend/cuda/sequence.h"

namespace lionet::cuda {
namespace {

bool CudnnIsWanted() {
#ifdef HAVE_CUDNN
  const char* setting = std::getenv("LIONET_CUDNN");
  return setting == nullptr || std::string_view(setting) != "0";
#else
  return false;
#endif
}

// Where nothing may be timed. Up to 64 channels, cuDNN's first float32 choice took 1.4 to 4.7 times
// as long as the shared kernel on an H200.
bool SharedConvolutionWins(const Signature& signature, const BackendOptions& options) {
  const auto few = [](const TensorType& type) { return type.shape.back() <= 64; };
  return options.deterministic && options.precision == Precision::kFp32 &&
         std::ranges::all_of(signature.inputs, few) && few(signature.outputs[0]);
}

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

}  // namespace

std::string Libraries() {
  std::string text = "cuBLASLt " + Cublas::Version();
#ifdef HAVE_CUDNN
  if (CudnnIsWanted()) text += ", cuDNN " + Cudnn::Version();
#endif
  return text;
}

void CudaBackend::Anticipate(std::span<const Signature> signatures) {
  std::vector<Signature> wanted;
  for (const Signature& signature : signatures) {
    if (Tuner::LibraryWillDo(signature) || SuitsFusedAttention(signature)) continue;
    if (const auto unfolded = UnfoldedForm(signature)) shared_.Anticipate(unfolded->plans());
    wanted.push_back(signature);
    if (const std::optional<Signature> map = MapAfterCudnn(signature)) wanted.push_back(*map);
  }
  shared_.Anticipate(wanted);
}

bool CudaBackend::SuitsFusedAttention(const Signature& signature) {
  return FusedAttention::Suits(signature) && IsNarrow(signature) && signature.alignment >= 16 &&
         CudnnIsWanted();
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

}  // namespace lionet::cuda
