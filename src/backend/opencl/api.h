// The OpenCL C API with ownership, errors as exceptions, and queries that return values.
#pragma once

#include <CL/cl.h>

#include <string>
#include <string_view>

#include "backend/kernels/driver.h"

namespace lionet::opencl {

// "CL_OUT_OF_RESOURCES (-5)".
std::string DescribeStatus(cl_int status);

// Throws, naming `call`, unless the status is CL_SUCCESS.
void Check(cl_int status, std::string_view call);

using kernels::Owned;

using Context = Owned<cl_context, clReleaseContext>;
using Queue = Owned<cl_command_queue, clReleaseCommandQueue>;
using Memory = Owned<cl_mem, clReleaseMemObject>;
using ProgramObject = Owned<cl_program, clReleaseProgram>;
using KernelObject = Owned<cl_kernel, clReleaseKernel>;
using Event = Owned<cl_event, clReleaseEvent>;

// Calls a clCreate function, whose last parameter, the status, is left out here.
template <typename Object>
Object Create(std::string_view call, auto create, auto... arguments) {
  cl_int status = CL_SUCCESS;
  Object object(create(arguments..., &status));
  Check(status, call);
  return object;
}

// Calls a clGet...Info function, whose last three parameters are left out here. `T` is the very
// type that the specification gives.
template <typename T>
T Query(auto get_info, auto... what) {
  T value{};
  Check(get_info(what..., sizeof(value), &value, nullptr), "a query");
  return value;
}

// Without the terminating zero and the blanks that some drivers put round their names.
std::string CleanText(const std::string& text);

std::string QueryText(auto get_info, auto... what) {
  size_t size = 0;
  Check(get_info(what..., 0, nullptr, &size), "a query");
  std::string text(size, '\0');
  Check(get_info(what..., size, text.data(), nullptr), "a query");
  return CleanText(text);
}

}  // namespace lionet::opencl
