// The `cpu` back end: host memory, and kernels that run as they are enqueued.
#include "runtime/backend.h"

#include "backend/cpu/targets.h"

#include <sys/utsname.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <limits>
#include <memory>

#include "backend/cpu/memory.h"
#include "backend/cpu/multiplier.h"
#include "backend/cpu/onednn.h"
#include "backend/cpu/openblas.h"
#include "backend/cpu/panel.h"
#include "backend/cpu/routine.h"
#include "base/cores.h"
#include "base/fail.h"
#include "base/text.h"
#include "lionet/registry.h"

namespace lionet::cpu {
namespace {

constexpr uint64_t kAddressable = std::numeric_limits<std::ptrdiff_t>::max();

std::string ProcessorName() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  utsname system{};  // 64-bit ARM names no model.
  uname(&system);
  return fmt::format("{} processor", system.machine);
}

DeviceInfo Inspect() {
  const uint64_t memory = UsableMemory();
  const Multiplier multiplier = Bf16Multiplier();
  const bool widens = multiplier == Multiplier::kFloats;
  return {
      .kind = "cpu",
      .name = ProcessorName(),
      .memory_bytes = memory,
      .largest_allocation = std::min(memory, kAddressable),
      .details = {{"usable cores", std::to_string(UsableCores())},
                  {"SIMD", SimdTarget().name},
                  {"bf16 products", widens ? "widened to float32" : NameOf(multiplier)},
                  {"OpenBLAS", OpenBlasKernels()},
                  {"oneDNN", OneDnnVersion()}},
      .precisions = {Precision::kFp32, Precision::kTf32, Precision::kBf16},
      .fastest = FastestMultiplier() == Multiplier::kFloats ? Precision::kFp32 : Precision::kBf16};
}

class CpuKernel : public Kernel {
 public:
  explicit CpuKernel(Routine routine) : routine_(std::move(routine)) {
    if (routine_.implementation.empty()) routine_.implementation = SimdTarget().name;
  }

  void Enqueue(const Arguments& arguments) override {
    const FlushDenormals flush;
    routine_.run(arguments);
  }
  uint64_t scratch_bytes() const override { return routine_.scratch_floats * sizeof(float); }
  std::string implementation() const override { return routine_.implementation; }

 private:
  Routine routine_;
};

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(const BackendOptions& options)
      : team_(std::max(1, options.threads)), precision_(options.precision), info_(Inspect()) {}

  const DeviceInfo& info() const override { return info_; }
  std::set<DType> dtypes() const override {
    return {DType::kFloat32, DType::kInt32, DType::kBfloat16};
  }
  Precision precision() const override { return precision_; }

  std::unique_ptr<Kernel> Prepare(const Signature& signature) override {
    // Plans hold tables that grow with the tensors.
    for (const TensorType& type : signature.inputs) RequireRoom(type.bytes());
    for (const TensorType& type : signature.outputs) RequireRoom(type.bytes());
    return std::make_unique<CpuKernel>(
        std::visit([&](const auto& op) { return Plan(op, signature, team_); }, signature.op));
  }

  Allocation Allocate(uint64_t bytes) override {
    RequireRoom(bytes);
    return cpu::Allocate(bytes);
  }
  std::optional<SharedAllocation> AllocateShared(uint64_t bytes) override {
    RequireRoom(bytes);
    return cpu::AllocateShared(bytes);
  }
  Allocation Map(const Descriptor& memory, uint64_t bytes) override {
    return cpu::Map(memory, bytes);
  }

  void Upload(std::span<const std::byte> from, Buffer to) override {
    CopyBytes(from.data(), Data<std::byte>(to), to.size);
  }
  void Download(Buffer from, std::span<std::byte> to) override {
    CopyBytes(Data<std::byte>(from), to.data(), from.size);
  }
  std::shared_ptr<Readout> StartDownload(Buffer from) override {
    struct InPlace final : Readout {
      std::span<const std::byte> memory;
      std::span<const std::byte> bytes() override { return memory; }
    };
    auto readout = std::make_shared<InPlace>();
    readout->memory = {Data<std::byte>(from), static_cast<size_t>(from.size)};
    return readout;
  }
  void Copy(Buffer from, Buffer to) override {
    CopyBytes(Data<std::byte>(from), Data<std::byte>(to), to.size);
  }
  void Finish() override {}
  std::function<void()> Capture(std::function<void()> enqueue) override {
    return team_.Capture(std::move(enqueue));
  }

 private:
  void RequireRoom(uint64_t bytes) const {
    if (bytes <= info_.largest_allocation) return;
    throw RunFailed("out of memory: {} is more than the {} of this machine; try a smaller batch",
                    FormatBytes(bytes), FormatBytes(info_.largest_allocation));
  }

  // The threads may be asleep, so each must get enough to be worth waking.
  void CopyBytes(const std::byte* from, std::byte* to, uint64_t size) const {
    constexpr int64_t kBlock = 256 << 10;
    const auto bytes = static_cast<int64_t>(size);
    if (bytes == 0 || from == to) return;
    team_.For(CeilDiv(bytes, kBlock), kBlock, [&](Share share) {
      const int64_t begin = share.begin * kBlock;
      std::memcpy(to + begin, from + begin, std::min(share.end * kBlock, bytes) - begin);
    });
  }

  Team team_;
  Precision precision_;
  DeviceInfo info_;
};

// Products keep float32 under tf32, which permits rounding and does not demand it.
const Registration<BackendProvider> kProvider(
    {"cpu"},
    {.list_devices = [] { return std::vector{Inspect()}; },
     .open = [](int /*index*/,
                const BackendOptions& options) { return std::make_unique<CpuBackend>(options); }});

}  // namespace
}  // namespace lionet::cpu
