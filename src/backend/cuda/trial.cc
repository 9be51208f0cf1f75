#include "backend/cuda/trial.h"

#include <glog/logging.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "lionet/random.h"

namespace lionet::cuda {

namespace {

// False if the device has no room.
bool Grow(Allocation& allocation, uint64_t bytes) {
  if (allocation.size >= bytes) return true;
  allocation = {};
  allocation = TryAllocate(bytes);
  return allocation.size > 0;
}

}  // namespace

Trial::Trial(cudaStream_t stream, TrialMemory& memory, const Signature& signature)
    : stream_(stream), memory_(memory), output_types_(signature.outputs) {
  uint64_t bytes = 0;
  const auto place = [&](const TensorType& type) {
    return Buffer{nullptr, std::exchange(bytes, bytes + RoundUp(type.bytes(), kAlignment)),
                  type.bytes()};
  };
  std::ranges::transform(signature.inputs, std::back_inserter(arguments_.inputs), place);
  std::ranges::transform(signature.outputs, std::back_inserter(arguments_.outputs), place);
  if (!Grow(memory.tensors, bytes)) memory.scratch = {};
  fits_ = Grow(memory.tensors, bytes);
  for (auto* buffers : {&arguments_.inputs, &arguments_.outputs}) {
    for (Buffer& buffer : *buffers) buffer.handle = memory.tensors.handle.get();
  }
  for (size_t i = 0; fits_ && i < arguments_.inputs.size(); ++i) {
    Randomize(arguments_.inputs[i], signature.inputs[i], i);
  }
}

bool Trial::Run(Kernel& kernel) {
  if (!fits_ || !Grow(memory_.scratch, kernel.scratch_bytes())) return false;
  arguments_.scratch = memory_.scratch.buffer();
  for (const Buffer& output : arguments_.outputs) {
    Check(cudaMemsetAsync(Address(output), 0xFF, output.size, stream_), "fill memory");
  }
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

std::vector<float> Trial::Sample(size_t index) {
  const Buffer& output = arguments_.outputs[index];
  const DType dtype = output_types_[index].dtype;
  const uint64_t bytes = std::min<uint64_t>(output.size, 1 << 18);
  std::vector<std::byte> ends(2 * bytes);
  for (const bool end : {false, true}) {
    Check(cudaMemcpyAsync(ends.data() + (end ? bytes : 0),
                          Address(output.View(end ? output.size - bytes : 0, bytes)), bytes,
                          cudaMemcpyDeviceToHost, stream_),
          "copy from the device");
  }
  Check(cudaStreamSynchronize(stream_), "copy from the device");
  std::vector<float> sample(ends.size() / InfoOf(dtype).block_bytes);
  Decode<float>(ends.data(), dtype, sample);
  return sample;
}

float Trial::Milliseconds(Kernel& kernel, float rival) {
  const auto repeated = [&](int count) {
    return CaptureGraph(stream_, [&] {
      for (int i = 0; i < count; ++i) kernel.Enqueue(arguments_);
    });
  };
  constexpr float kEnough = 0.2F;
  constexpr float kLaunch = 0.1F;  // What a graph's first launch may add.
  const float once = Time(repeated(1));
  if (once > 20 * kEnough || once > 1.5F * rival + kLaunch) return once;
  const int count = static_cast<int>(std::clamp(kEnough / once, 1.0F, 10.0F));
  const Graph graph = repeated(count);
  return std::min({Time(graph), Time(graph), Time(graph), Time(graph)}) / static_cast<float>(count);
}

// The host makes a prime number of values, and the device repeats them.
void Trial::Randomize(const Buffer& buffer, const TensorType& type, uint64_t seed) {
  std::vector<float> values(std::min<int64_t>(type.elements(), 65521));
  for (size_t i = 0; i < values.size(); ++i) values[i] = 2 * RandomStream(seed).Uniform(i) - 1;
  std::vector<std::byte> bytes(TensorType{{std::ssize(values)}, type.dtype}.bytes());
  Encode<float>(values, type.dtype, bytes.data());
  uint64_t done = bytes.size();
  Check(cudaMemcpyAsync(Address(buffer), bytes.data(), done, cudaMemcpyHostToDevice, stream_),
        "fill memory");
  for (; done < buffer.size; done *= 2) {
    const Buffer next = buffer.View(done, std::min(done, buffer.size - done));
    Check(cudaMemcpyAsync(Address(next), Address(buffer), next.size, cudaMemcpyDeviceToDevice,
                          stream_),
          "fill memory");
  }
  Check(cudaStreamSynchronize(stream_), "fill memory");
}

float Trial::Time(const Graph& graph) {
  constexpr std::string_view kAction = "time a kernel";
  float milliseconds = 0;
  Check(cudaEventRecord(start_.get(), stream_), kAction);
  Check(cudaGraphLaunch(graph.get(), stream_), kAction);
  Check(cudaEventRecord(stop_.get(), stream_), kAction);
  Check(cudaEventSynchronize(stop_.get()), kAction);
  Check(cudaEventElapsedTime(&milliseconds, start_.get(), stop_.get()), kAction);
  return milliseconds;
}

}  // namespace lionet::cuda
