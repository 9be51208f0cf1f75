// What a back end must offer: kernels for ops, memory, and one in-order queue of work.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/descriptor.h"
#include "graph/op.h"

namespace lionet {

// Every allocation starts on a multiple of this many bytes.
inline constexpr uint64_t kAlignment = 256;
inline constexpr int64_t kGrain = kAlignment / sizeof(float);  // The same, in floats.

// A view of device memory. Only the back end that made `handle` knows what it is.
struct Buffer {
  void* handle = nullptr;
  uint64_t offset = 0;
  uint64_t size = 0;

  Buffer View(uint64_t start, uint64_t bytes) const { return {handle, offset + start, bytes}; }
  auto operator<=>(const Buffer&) const = default;
};

// Device memory, freed with its last copy, which must go before the back end does.
struct Allocation {
  std::shared_ptr<void> handle;
  uint64_t size = 0;
  bool zeroed = false;  // Otherwise it holds anything.

  Buffer buffer() const { return {handle.get(), 0, size}; }
};

// Device memory that another process of the host can map, if it is handed the descriptor. It has no
// name, and lasts until the last process that has either is done with it or dies.
struct SharedAllocation {
  Allocation allocation;
  Descriptor descriptor;
};

// All that is known of an op before its memory is planned.
struct Signature {
  Op op;
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;
  // The offset of every input and output is a multiple of this: a power of two from 4 up.
  uint64_t alignment = kAlignment;
};

// Ops that follow each other, and what they share: see runtime/chain.h.
struct Chain;

struct Arguments {
  std::vector<Buffer> inputs;
  std::vector<Buffer> outputs;
  Buffer scratch;  // At least `scratch_bytes()`, aligned to kAlignment, holding anything.
};

// One op, compiled for one signature. It may be enqueued any number of times, on any buffers.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // Allocates no device memory and does not wait for the device.
  virtual void Enqueue(const Arguments& arguments) = 0;
  virtual uint64_t scratch_bytes() const { return 0; }
  // For profiles, such as "cuBLASLt" or "oneDNN jit:avx2".
  virtual std::string implementation() const = 0;
};

// Device memory on its way to the host. It may be destroyed on any thread, at any time.
class Readout {
 public:
  virtual ~Readout() = default;

  // Whether bytes() would return without waiting.
  virtual bool ready() const { return true; }
  virtual std::span<const std::byte> bytes() = 0;
};

// The end of some of a device's work. A null one stands for work that is done.
class Fence {
 public:
  virtual ~Fence() = default;

  // It does not wait. Throws if the work has failed.
  virtual bool ready() const = 0;
  // Makes the device's later work wait for it.
  virtual void Join() = 0;
};

// Copies between the devices of several processes, on any hosts, beside their other work. No call
// waits for a peer, and destroying it gives up what is under way.
class Communicator {
 public:
  struct Transfer {
    int peer = 0;
    bool outgoing = false;
    Buffer buffer;
  };

  virtual ~Communicator() = default;

  // Whether all members have joined, and the last batch is done. Throws if the fabric has failed.
  virtual bool Idle() = 0;
  // Once it is idle, and the device's work on the buffers is done. Both ends of a transfer list it
  // in the same batch, and all members start their batches in one order.
  virtual void Start(std::span<const Transfer> batch) = 0;
};

// What products and convolutions round their operands to.
enum class Precision { kFp32, kTf32, kBf16, kFp16 };

// The type in which memory holds those operands.
constexpr DType StoredType(Precision precision) {
  if (precision == Precision::kBf16) return DType::kBfloat16;
  return precision == Precision::kFp16 ? DType::kFloat16 : DType::kFloat32;
}

struct DeviceInfo {
  std::string kind;  // "cpu", "cuda" or "opencl"
  int index = 0;
  std::string name;
  bool is_gpu = false;
  uint64_t memory_bytes = 0;
  uint64_t largest_allocation = 0;
  // Further lines for `lionet devices`, with units: {"local memory", "32.0 KiB"}.
  std::vector<std::pair<std::string, std::string>> details;
  std::set<Precision> precisions = {Precision::kFp32};  // Those in which it can be opened.
  Precision fastest = Precision::kFp32;
};

struct BackendOptions {
  Precision precision = Precision::kFp32;
  // Use only kernels that repeat bit for bit, and choose none by timing.
  bool deterministic = false;
  int threads = 1;
  // Where compiled kernels are kept between runs; empty for nowhere.
  std::string cache_folder;
};

// One device, used from one thread. Work runs in the order in which it was given.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual const DeviceInfo& info() const = 0;
  // The types that its kernels read and write, wherever an op's traits allow them.
  virtual std::set<DType> dtypes() const = 0;
  // Under one of 16 bits, a Program narrows its graph: see NarrowTo in graph/passes.h.
  virtual Precision precision() const { return Precision::kFp32; }

  // A hint that these are about to be prepared, so that their kernels may be compiled side by side.
  virtual void Anticipate(std::span<const Signature> /*signatures*/) {}
  // Throws if the device cannot run the op: nothing falls back to another device.
  virtual std::unique_ptr<Kernel> Prepare(const Signature& signature) = 0;
  // For each chain, one kernel for all of its ops, or null where they are to run one by one. By
  // default all are null.
  virtual std::vector<std::unique_ptr<Kernel>> Fuse(const std::vector<Chain>& chains);

  // `bytes` is above 0. The contents are undefined.
  virtual Allocation Allocate(uint64_t bytes) = 0;
  // The same, if the device can share memory. By default it cannot.
  virtual std::optional<SharedAllocation> AllocateShared(uint64_t /*bytes*/) { return {}; }
  // The shared allocation of a process with the same kind of back end, to be read only. Throws if
  // this device cannot reach it.
  virtual Allocation Map(const Descriptor& memory, uint64_t bytes);

  // The sizes are equal. `from` may be reused on return, though the device may not yet be done.
  virtual void Upload(std::span<const std::byte> from, Buffer to) = 0;
  // Waits for the work before it.
  virtual void Download(Buffer from, std::span<std::byte> to) = 0;
  // As Download, but it may run beside the work after it, or be the memory itself. So `from` must
  // not change until the bytes have been read. By default it is a plain Download.
  virtual std::shared_ptr<Readout> StartDownload(Buffer from);
  virtual void Copy(Buffer from, Buffer to) = 0;
  // As Copy, but it may run beside the work after it, until that joins the fence.
  virtual std::shared_ptr<Fence> StartCopy(Buffer from, Buffer to);
  // Waits for all work.
  virtual void Finish() = 0;
  // The end of the work so far. By default it waits for that.
  virtual std::shared_ptr<Fence> Mark();

  // Returns a function with the effect of `enqueue`, which only enqueues kernels and copies, always
  // the same ones. Capturing runs none of that work. On CUDA the function is one graph launch.
  virtual std::function<void()> Capture(std::function<void()> enqueue) { return enqueue; }

  // One member makes a communicator's id, and all join with it. They meet through the network
  // `interface`, such as "eth0". By default, both throw that the device has no communicator.
  virtual std::string NewCommunicatorId(const std::string& interface);
  virtual std::unique_ptr<Communicator> JoinCommunicator(const std::string& id, int rank,
                                                         int members, const std::string& interface);
};

// A kind of back end. Each registers itself, as a Registration<BackendProvider> under its kind,
// when its code loads: `cpu` is part of liblionet, any other is the module liblionet-<kind>.so.
struct BackendProvider {
  // Never empty: where there is no device, throws an Error that gives the likely causes.
  std::function<std::vector<DeviceInfo>()> list_devices;
  // `index` is that of a listed device, and the precision is one of its own.
  std::function<std::unique_ptr<Backend>(int index, const BackendOptions&)> open;
};

}  // namespace lionet
