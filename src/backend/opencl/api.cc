#include "backend/opencl/api.h"

#include <map>

#include "base/fail.h"

namespace lionet::opencl {

std::string DescribeStatus(cl_int status) {
  // Those that a device or driver can cause; any other is a fault of ours.
  static const std::map<cl_int, std::string_view> kNames = {
      {CL_DEVICE_NOT_AVAILABLE, "CL_DEVICE_NOT_AVAILABLE"},
      {CL_COMPILER_NOT_AVAILABLE, "CL_COMPILER_NOT_AVAILABLE"},
      {CL_MEM_OBJECT_ALLOCATION_FAILURE, "CL_MEM_OBJECT_ALLOCATION_FAILURE"},
      {CL_OUT_OF_RESOURCES, "CL_OUT_OF_RESOURCES"},
      {CL_OUT_OF_HOST_MEMORY, "CL_OUT_OF_HOST_MEMORY"},
      {CL_BUILD_PROGRAM_FAILURE, "CL_BUILD_PROGRAM_FAILURE"},
      {CL_MAP_FAILURE, "CL_MAP_FAILURE"},
      {CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST,
       "CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST"},
      {CL_INVALID_COMMAND_QUEUE, "CL_INVALID_COMMAND_QUEUE"},
      {CL_INVALID_BUILD_OPTIONS, "CL_INVALID_BUILD_OPTIONS"},
      {CL_INVALID_WORK_GROUP_SIZE, "CL_INVALID_WORK_GROUP_SIZE"},
      {CL_INVALID_BUFFER_SIZE, "CL_INVALID_BUFFER_SIZE"}};
  const auto found = kNames.find(status);
  return fmt::format("{} ({})", found == kNames.end() ? "an error" : found->second, status);
}

void Check(cl_int status, std::string_view call) {
  if (status == CL_SUCCESS) return;
  // Many drivers reserve a buffer's memory only when it is first used.
  const bool full = status == CL_MEM_OBJECT_ALLOCATION_FAILURE;
  throw RunFailed("OpenCL: {} failed with {}; {}", call, DescribeStatus(status),
                  full ? "the device is out of memory: use a smaller batch"
                       : "`lionet selftest --device opencl` checks the driver");
}

std::string CleanText(const std::string& text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  std::string clean = text.substr(0, text.find('\0'));
  clean.erase(clean.find_last_not_of(kBlanks) + 1);
  return clean.erase(0, clean.find_first_not_of(kBlanks));
}

}  // namespace lionet::opencl
