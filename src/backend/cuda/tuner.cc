#include "backend/cuda/tuner.h"

#include <glog/logging.h>

#include <algorithm>
#include <limits>
#include <sstream>
#include <utility>

#include "backend/cuda/capture.h"

namespace lionet::cuda {
namespace {

std::string Text(const op::Conv& conv) {
  const Window& w = conv.window;
  return fmt::format("stride {} pad {} {} dilation {} groups {}", ToString(w.stride),
                     ToString(w.pad), ToString(w.pad_end), ToString(w.dilation), conv.groups);
}

std::string Text(const Signature& signature) {
  const Op& op = signature.op;
  std::string text = fmt::format("{} aligned to {}:", OpName(op), signature.alignment);
  for (const TensorType& input : signature.inputs) text += " " + ToString(input.shape);
  text += " -> " + ToString(signature.outputs[0].shape) + " ";
  if (const op::Conv* conv = ConvolutionOf(op)) return text + Text(*conv);
  const auto& product = std::get<op::MatMul>(op);
  return text + (product.transpose_a ? "T" : "N") + (product.transpose_b ? "T" : "N");
}

// Temporary memory on which to run the candidates for one signature.
class Trial {
 public:
  Trial(cudaStream_t stream, const Signature& signature) : stream_(stream) {
    for (const TensorType& type : signature.inputs) arguments_.inputs.push_back(Add(type.bytes()));
    for (const TensorType& type : signature.outputs)
      arguments_.outputs.push_back(Add(type.bytes()));
  }

  bool fits() const { return fits_; }

  // False if there is no room for the kernel's scratch, or its library refuses only now.
  bool Run(Kernel& kernel) {
    if (kernel.scratch_bytes() > scratch_.size) {
      scratch_ = {};
      scratch_ = TryAllocate(kernel.scratch_bytes());
      if (scratch_.size == 0) return false;
    }
    arguments_.scratch = scratch_.buffer();
    bool accepted = true;
    try {
      kernel.Enqueue(arguments_);
    } catch (const Error& error) {
      VLOG(1) << error.what();
      accepted = false;
    }
    Check(cudaStreamSynchronize(stream_), "try " + kernel.implementation());
    return accepted;
  }

  // Of a kernel that has just run. It is timed in a graph, as a step runs it, because the host
  // takes longer to launch a small kernel than the device does to run it.
  float Milliseconds(Kernel& kernel) {
    constexpr float kEnough = 0.2F;
    const float once = Time(Record(kernel, 1));
    if (once > 20 * kEnough) return once;
    const int repeats = std::clamp(static_cast<int>(kEnough / std::max(once, 1e-3F)), 1, 10);
    const Graph graph = Record(kernel, repeats);
    return std::min({Time(graph), Time(graph), Time(graph), Time(graph)}) /
           static_cast<float>(repeats);
  }

 private:
  Buffer Add(uint64_t bytes) {
    const Allocation& memory = tensors_.emplace_back(TryAllocate(bytes));
    fits_ = fits_ && memory.size > 0;
    // Every float is then about 0.01.
    if (fits_) Check(cudaMemsetAsync(memory.handle.get(), 0x3C, bytes, stream_), "fill memory");
    return memory.buffer();
  }

  Graph Record(Kernel& kernel, int repeats) {
    Recording recording(stream_);
    for (int i = 0; i < repeats; ++i) kernel.Enqueue(arguments_);
    return recording.Finish();
  }

  float Time(const Graph& graph) {
    constexpr std::string_view kAction = "time a kernel";
    float milliseconds = 0;
    Check(cudaEventRecord(start_.get(), stream_), kAction);
    Check(cudaGraphLaunch(graph.get(), stream_), kAction);
    Check(cudaEventRecord(stop_.get(), stream_), kAction);
    Check(cudaEventSynchronize(stop_.get()), kAction);
    Check(cudaEventElapsedTime(&milliseconds, start_.get(), stop_.get()), kAction);
    return milliseconds;
  }

  cudaStream_t stream_;
  bool fits_ = true;
  std::vector<Allocation> tensors_;
  Allocation scratch_;
  Arguments arguments_;
  Event start_ = MakeEvent(cudaEventDefault);
  Event stop_ = MakeEvent(cudaEventDefault);
};

// A shared kernel takes half a second to compile, and cuBLASLt is as fast on a large product.
bool LibraryWillDo(const Signature& signature) {
  return std::holds_alternative<op::MatMul>(signature.op) &&
         Flops(signature.op, signature.inputs) > 200'000'000;
}

// Null if `choice` names no candidate that runs.
std::unique_ptr<Kernel> Rebuild(const std::string& choice, const std::vector<Family>& families,
                                Trial& trial) {
  size_t family = 0;
  size_t index = 0;
  if (!(std::istringstream(choice) >> family >> index) || family >= families.size()) return nullptr;
  const std::vector<Candidate> candidates = families[family]();
  std::unique_ptr<Kernel> kernel = index < candidates.size() ? candidates[index]() : nullptr;
  return kernel != nullptr && trial.Run(*kernel) ? std::move(kernel) : nullptr;
}

}  // namespace

Tuner::Tuner(cudaStream_t stream, const BackendOptions& options, const std::string& setting)
    : stream_(stream),
      deterministic_(options.deterministic),
      cache_(options.cache_folder,
             setting + (options.precision == Precision::kTf32 ? " tf32" : " fp32")) {}

std::unique_ptr<Kernel> Tuner::Choose(const Signature& signature,
                                      const std::vector<Family>& families) {
  Trial trial(stream_, signature);
  // Then the net does not fit either, and whoever plans its memory can say so better.
  if (!trial.fits()) return families.back()().front()();

  const std::string key = Text(signature);
  std::string& choice = choices_[key];
  if (choice.empty() && !deterministic_) choice = cache_.Load(key, "").value_or("");
  if (auto kernel = Rebuild(choice, families, trial)) return kernel;

  std::unique_ptr<Kernel> best;
  float best_time = std::numeric_limits<float>::infinity();
  for (size_t family = 0; family < families.size(); ++family) {
    if (best != nullptr && LibraryWillDo(signature)) break;
    const std::vector<Candidate> candidates = families[family]();
    for (size_t i = 0, timed = 0; i < candidates.size() && timed < kTimedPerFamily; ++i) {
      std::unique_ptr<Kernel> kernel = candidates[i]();
      if (kernel == nullptr || !trial.Run(*kernel)) continue;
      if (deterministic_) return kernel;
      const float time = trial.Milliseconds(*kernel);
      ++timed;
      VLOG(1) << key << ": " << kernel->implementation() << " takes " << time << " ms";
      if (time >= best_time) continue;
      best = std::move(kernel);
      best_time = time;
      choice = fmt::format("{} {}", family, i);
    }
  }
  if (best == nullptr) return families.back()().front()();
  cache_.Store(key, "", choice);
  return best;
}

}  // namespace lionet::cuda
