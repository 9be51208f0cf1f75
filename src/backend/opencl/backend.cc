// The OpenCL back end: the plans of backend/kernels on one in-order queue.
#include "runtime/backend.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backend/opencl/compiler.h"
#include "backend/opencl/device.h"
#include "backend/opencl/uploader.h"
#include "base/fail.h"
#include "base/text.h"
#include "lionet/registry.h"
#include "runtime/chain.h"

namespace lionet::opencl {
namespace {

cl_mem Handle(const Buffer& buffer) { return static_cast<cl_mem>(buffer.handle); }

// No allocation is larger than a size_t, so neither is an offset or size within one.
size_t Narrow(uint64_t bytes) { return static_cast<size_t>(bytes); }

// Runs launches and copies, or records them for Capture.
class Stream {
 public:
  using Recording = std::vector<std::function<void()>>;

  explicit Stream(cl_command_queue queue) : queue_(queue) {}

  void Launch(const CompiledKernel& compiled, const kernels::Launch& launch,
              const Arguments& arguments) {
    // A recorded launch has a kernel object of its own, so that a replay sets no argument.
    std::shared_ptr<_cl_kernel> own;
    if (recording_ != nullptr) own = compiled.Instantiate();
    cl_kernel kernel = own ? own.get() : compiled.kernel.get();
    cl_uint position = 0;
    for (const kernels::Operand& operand : launch.operands) {
      const Buffer buffer = operand.In(arguments);
      cl_mem memory = Handle(buffer);
      const cl_ulong offset = buffer.offset;
      Check(clSetKernelArg(kernel, position++, sizeof(cl_mem), static_cast<void*>(&memory)),
            "clSetKernelArg");
      Check(clSetKernelArg(kernel, position++, sizeof(offset), &offset), "clSetKernelArg");
    }
    const auto local = static_cast<size_t>(launch.group_size);
    const size_t global = local * static_cast<size_t>(launch.groups);
    Submit([queue = queue_, own, kernel, local, global, &entry = compiled.entry] {
      Check(clEnqueueNDRangeKernel(queue, kernel, 1, nullptr, &global, &local, 0, nullptr, nullptr),
            entry);
      if (kernels::kSyncAfterEachKernel) Check(clFinish(queue), entry);
    });
  }

  void Copy(Buffer from, Buffer to) {
    if (from.size == 0 || from == to) return;
    Submit([queue = queue_, from, to] {
      Check(clEnqueueCopyBuffer(queue, Handle(from), Handle(to), Narrow(from.offset),
                                Narrow(to.offset), Narrow(from.size), 0, nullptr, nullptr),
            "clEnqueueCopyBuffer");
    });
  }

  std::function<void()> Capture(const std::function<void()>& enqueue) {
    Recording recording;
    recording_ = &recording;
    try {
      enqueue();
    } catch (...) {
      recording_ = nullptr;
      throw;
    }
    recording_ = nullptr;
    return [queue = queue_, commands = std::move(recording)] {
      for (const auto& command : commands) command();
      // A driver may otherwise hold the work back until something waits for it.
      Check(clFlush(queue), "clFlush");
    };
  }

 private:
  void Submit(auto command) {
    if (recording_ == nullptr) {
      command();
    } else {
      recording_->emplace_back(std::move(command));
    }
  }

  cl_command_queue queue_;
  Recording* recording_ = nullptr;
};

class PlannedKernel : public Kernel {
 public:
  PlannedKernel(Stream& stream, kernels::Plan plan, std::vector<const CompiledKernel*> compiled)
      : stream_(stream), plan_(std::move(plan)), compiled_(std::move(compiled)) {}

  void Enqueue(const Arguments& arguments) override {
    for (size_t i = 0; i < compiled_.size(); ++i) {
      stream_.Launch(*compiled_[i], plan_.launches[i], arguments);
    }
  }
  uint64_t scratch_bytes() const override { return plan_.scratch_bytes; }
  std::string implementation() const override { return plan_.implementation; }

 private:
  Stream& stream_;
  kernels::Plan plan_;
  std::vector<const CompiledKernel*> compiled_;
};

Context MakeContext(const Device& device) {
  const std::array<cl_context_properties, 3> properties = {
      CL_CONTEXT_PLATFORM, reinterpret_cast<cl_context_properties>(device.platform), 0};
  return Create<Context>("clCreateContext", clCreateContext, properties.data(), 1, &device.id,
                         nullptr, nullptr);
}

class OpenClBackend : public Backend {
 public:
  OpenClBackend(Device device, const BackendOptions& options)
      : device_(std::move(device)),
        precision_(options.precision),
        deterministic_(options.deterministic),
        context_(MakeContext(device_)),
        queue_(Create<Queue>("clCreateCommandQueue", clCreateCommandQueue, context_.get(),
                             device_.id, 0)),
        compiler_(context_.get(), device_, options.cache_folder),
        stream_(queue_.get()),
        uploader_(context_.get(), queue_.get(), device_) {}

  const DeviceInfo& info() const override { return device_.info; }
  std::set<DType> dtypes() const override { return kernels::kStoredTypes; }
  Precision precision() const override { return precision_; }

  std::unique_ptr<Kernel> Prepare(const Signature& signature) override {
    // What a kernel allows is known only once it is compiled, and may be less than the device does.
    for (kernels::DeviceLimits limits = device_.limits;;) {
      kernels::Plan plan = kernels::MakePlan(signature, limits);
      std::vector<const CompiledKernel*> compiled = CompileWhileTheyFit(plan);
      if (compiled.size() == plan.launches.size()) {
        return std::make_unique<PlannedKernel>(stream_, std::move(plan), std::move(compiled));
      }
      limits.group_size = plan.launches[compiled.size()].group_size / 2;
      if (limits.group_size == 0) {
        throw RunFailed("{} has too few resources for even one thread of {}", info().name,
                        OpName(signature.op));
      }
    }
  }

  // Which ops follow each other depends on how a job is laid out, and a chain's sums have another
  // order than its ops'. So the same bits rule chains out.
  std::vector<std::unique_ptr<Kernel>> Fuse(const std::vector<Chain>& chains) override {
    std::vector<std::unique_ptr<Kernel>> fused(chains.size());
    for (size_t i = 0; i < chains.size() && !deterministic_; ++i) {
      for (kernels::Plan& plan : kernels::MakePlans(chains[i], device_.limits)) {
        std::vector<const CompiledKernel*> compiled = CompileWhileTheyFit(plan);
        if (compiled.size() < plan.launches.size()) continue;
        fused[i] = std::make_unique<PlannedKernel>(stream_, std::move(plan), std::move(compiled));
        break;
      }
    }
    return fused;
  }

  Allocation Allocate(uint64_t bytes) override {
    if (bytes > info().largest_allocation) {
      throw RunFailed("{} cannot allocate {}: its largest allocation is {}", info().name,
                      FormatBytes(bytes), FormatBytes(info().largest_allocation));
    }
    // A driver may grant any number of buffers and fail only when they are used.
    if (bytes > info().memory_bytes - allocated_) {
      throw RunFailed("{} cannot allocate {}: {} of its {} are in use", info().name,
                      FormatBytes(bytes), FormatBytes(allocated_),
                      FormatBytes(info().memory_bytes));
    }
    auto memory = Create<Memory>("clCreateBuffer", clCreateBuffer, context_.get(),
                                 CL_MEM_READ_WRITE, Narrow(bytes), nullptr);
    allocated_ += bytes;
    const auto release = [this, bytes](cl_mem handle) {
      allocated_ -= bytes;
      clReleaseMemObject(handle);
    };
    return {std::shared_ptr<void>(memory.release(), release), bytes};
  }

  void Upload(std::span<const std::byte> from, Buffer to) override {
    uploader_.Upload(from, Handle(to), Narrow(to.offset));
  }

  void Download(Buffer from, std::span<std::byte> to) override {
    if (to.empty()) return Finish();
    Check(clEnqueueReadBuffer(queue_.get(), Handle(from), CL_TRUE, Narrow(from.offset), to.size(),
                              to.data(), 0, nullptr, nullptr),
          "clEnqueueReadBuffer");
  }

  void Copy(Buffer from, Buffer to) override { stream_.Copy(from, to); }
  void Finish() override { Check(clFinish(queue_.get()), "clFinish"); }
  std::function<void()> Capture(std::function<void()> enqueue) override {
    return stream_.Capture(enqueue);
  }

 private:
  std::vector<const CompiledKernel*> CompileWhileTheyFit(const kernels::Plan& plan) {
    std::vector<const CompiledKernel*> compiled;
    for (const kernels::Launch& launch : plan.launches) {
      const CompiledKernel& kernel = compiler_.Compile(launch);
      if (!Fits(kernel, launch.group_size)) break;
      compiled.push_back(&kernel);
    }
    return compiled;
  }

  bool Fits(const CompiledKernel& compiled, int group_size) const {
    cl_kernel kernel = compiled.kernel.get();
    const auto threads =
        Query<size_t>(clGetKernelWorkGroupInfo, kernel, device_.id, CL_KERNEL_WORK_GROUP_SIZE);
    const auto local_bytes =
        Query<cl_ulong>(clGetKernelWorkGroupInfo, kernel, device_.id, CL_KERNEL_LOCAL_MEM_SIZE);
    return std::cmp_less_equal(group_size, threads) && local_bytes <= device_.limits.local_memory;
  }

  Device device_;
  Precision precision_;
  bool deterministic_;
  Context context_;
  Queue queue_;
  Compiler compiler_;
  Stream stream_;
  Uploader uploader_;  // The first to go, when it waits for the queue.
  uint64_t allocated_ = 0;
};

std::vector<DeviceInfo> List() {
  std::vector<DeviceInfo> infos;
  for (const Device& device : FindDevices()) infos.push_back(device.info);
  return infos;
}

std::unique_ptr<Backend> Open(int index, const BackendOptions& options) {
  return std::make_unique<OpenClBackend>(FindDevices().at(index), options);
}

const Registration<BackendProvider> kRegistration({"opencl"}, {List, Open});

}  // namespace
}  // namespace lionet::opencl
