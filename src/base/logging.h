// glog's set-up. Logs are for finding faults afterwards; what the user must see is printed instead.
#pragma once

#include <string>

namespace lionet {

// Keeps all but fatal messages off standard error, and out of /tmp. Call it before any logging.
void InitLogging();

// From now on, appends this process's log to `path`.
void StartLog(const std::string& path);

// For what is said again and again. Past kMaxLogBytes the file becomes "<path>.1", in place of any
// earlier one, and starts afresh.
void Log(const std::string& line);
inline constexpr unsigned kMaxLogBytes = 8 << 20;

}  // namespace lionet
