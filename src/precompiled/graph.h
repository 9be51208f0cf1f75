// Headers that most sources need, and that take longer to parse than those sources do. The build
// compiles this once, for the folders that see no protobuf. No source includes it: each still names
// what it uses.

// clang-format off
#include "config.h"  // First, as the libraries read its macros.
// clang-format on

#include <fmt/core.h>
#include <fmt/format.h>
#include <glog/logging.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <deque>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <sstream>
#include <string>
#include <thread>
#include <variant>
#include <vector>

#include "base/fail.h"
#include "graph/graph.h"
#include "runtime/device.h"
