#include "base/logging.h"

#include <glog/logging.h>

#include <filesystem>

namespace lionet {
namespace {

std::string& LogPath() {
  static std::string path;
  return path;
}

}  // namespace

void InitLogging() {
  if (google::IsGoogleLoggingInitialized()) return;
  google::InitGoogleLogging("lionet");
  FLAGS_stderrthreshold = google::GLOG_FATAL;
  FLAGS_logbuflevel = -1;  // Unbuffered, so that a killed process leaves its last lines.
  FLAGS_timestamp_in_logfile_name = false;
  for (const auto severity :
       {google::GLOG_INFO, google::GLOG_WARNING, google::GLOG_ERROR, google::GLOG_FATAL}) {
    google::SetLogDestination(severity, "");
    google::SetLogSymlink(severity, "");
  }
}

void StartLog(const std::string& path) {
  LogPath() = path;
  google::SetLogDestination(google::GLOG_INFO, "");  // Only another name closes the file.
  google::SetLogDestination(google::GLOG_INFO, path.c_str());
}

void Log(const std::string& line) {
  std::error_code absent;
  if (std::filesystem::file_size(LogPath(), absent) > kMaxLogBytes && !absent) {
    std::filesystem::rename(LogPath(), LogPath() + ".1", absent);
    StartLog(LogPath());
  }
  LOG(INFO) << line;
}

}  // namespace lionet
