// How the commands show a device.
#pragma once

#include <string>

#include "runtime/backend.h"

namespace lionet {

// Whole lines: its id and name, and then one indented fact a line.
std::string DeviceReport(const DeviceInfo& device);

}  // namespace lionet
