// Users' shared libraries, whose layers, updaters and readers register themselves as they load.
#pragma once

#include <string>

namespace lionet {

// Load plug-ins before the job is read, so that their protobuf extensions are known.
void LoadPlugin(const std::string& path);

}  // namespace lionet
