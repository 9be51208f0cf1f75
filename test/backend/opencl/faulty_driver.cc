// Preloaded, makes any OpenCL driver misbehave as those of users have. $DRIVER_FAULT says how.
#include <CL/cl.h>
#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>

#define REAL(function) \
  reinterpret_cast<decltype(&(function))>(dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), #function))

namespace {

constexpr size_t kSmallGroup = 8;

bool Has(std::string_view fault) {
  const char* chosen = std::getenv("DRIVER_FAULT");
  return chosen != nullptr && fault == chosen;
}

cl_int Answer(const void* answer, size_t bytes, void* value, size_t* size) {
  if (value != nullptr) std::memcpy(value, answer, bytes);
  if (size != nullptr) *size = bytes;
  return CL_SUCCESS;
}

template <typename T>
cl_int Answer(const T& answer, void* value, size_t* size) {
  return Answer(&answer, sizeof(answer), value, size);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info what, size_t room, void* value,
                       size_t* size) {
  if (Has("crash_on_opening")) std::abort();
  if (Has("old") && what == CL_DEVICE_OPENCL_C_VERSION) return Answer("OpenCL C 1.1 ", value, size);
  if (Has("large_gpu") || Has("old_gpu")) {
    // All but the first device of the platform are GPUs. Under old_gpu, the first of those is old.
    cl_platform_id platform = nullptr;
    std::array<cl_device_id, 2> firsts{};
    REAL(clGetDeviceInfo)
    (device, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), static_cast<void*>(&platform), nullptr);
    REAL(clGetDeviceIDs)(platform, CL_DEVICE_TYPE_ALL, firsts.size(), firsts.data(), nullptr);
    if (Has("old_gpu") && device == firsts[1] && what == CL_DEVICE_OPENCL_C_VERSION) {
      return Answer("OpenCL C 1.1 ", value, size);
    }
    switch (device == firsts[0] ? 0 : what) {
      case CL_DEVICE_NAME:
        return Answer("   Pitcairn \0junk", value, size);
      case CL_DEVICE_TYPE:
        return Answer(cl_device_type{CL_DEVICE_TYPE_GPU}, value, size);
      case CL_DEVICE_GLOBAL_MEM_SIZE:
        return Answer(cl_ulong{64} << 30, value, size);
      case CL_DEVICE_MAX_MEM_ALLOC_SIZE:
        return Answer(cl_ulong{2112} << 20, value, size);
      case CL_DEVICE_MEM_BASE_ADDR_ALIGN:
        return Answer(cl_uint{2048}, value, size);
      case CL_DEVICE_MAX_CLOCK_FREQUENCY:
        return Answer(cl_uint{600}, value, size);
      default:
        break;
    }
  }
  return REAL(clGetDeviceInfo)(device, what, room, value, size);
}

// Only the kernels of Lrn and its gradient, which alone call exp2, are spoilt.
cl_program clCreateProgramWithSource(cl_context context, cl_uint /*count*/, const char** strings,
                                     const size_t* /*lengths*/, cl_int* status) {
  if (Has("no_compiler")) std::abort();
  std::string source = strings[0];
  // No fault, but the only way to run the kernels of huge tensors on small ones.
  const std::string narrow = "#define WIDE_INDEX 0";
  if (Has("wide_indices"))
    source.replace(source.find(narrow), narrow.size(), "#define WIDE_INDEX 1");
  if (source.find("exp2(") != std::string::npos) {
    if (Has("crash")) std::abort();
    if (Has("hang")) pause();
    if (Has("rejects")) source += "#error not today\n";
    if (Has("zeros")) source.insert(0, "#undef exp2\n#define exp2(x) 0.0f\n");
    if (Has("nans")) source.insert(0, "#undef exp2\n#define exp2(x) NAN\n");
  }
  const char* text = source.c_str();
  return REAL(clCreateProgramWithSource)(context, 1, &text, nullptr, status);
}

cl_program clCreateProgramWithBinary(cl_context context, cl_uint count, const cl_device_id* devices,
                                     const size_t* lengths, const unsigned char** binaries,
                                     cl_int* statuses, cl_int* status) {
  if (Has("refuses_binaries")) {
    *status = CL_INVALID_BINARY;
    return nullptr;
  }
  return REAL(clCreateProgramWithBinary)(context, count, devices, lengths, binaries, statuses,
                                         status);
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device,
                                cl_kernel_work_group_info what, size_t room, void* value,
                                size_t* size) {
  if (Has("small_kernels") && what == CL_KERNEL_WORK_GROUP_SIZE) {
    return Answer(kSmallGroup, value, size);
  }
  return REAL(clGetKernelWorkGroupInfo)(kernel, device, what, room, value, size);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint axes,
                              const size_t* offset, const size_t* global, const size_t* local,
                              cl_uint waits, const cl_event* wait_list, cl_event* event) {
  if (Has("small_kernels") && *local > kSmallGroup) return CL_INVALID_WORK_GROUP_SIZE;
  return REAL(clEnqueueNDRangeKernel)(queue, kernel, axes, offset, global, local, waits, wait_list,
                                      event);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
