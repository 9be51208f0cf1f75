#include "base/logging.h"

#include <glog/logging.h>

namespace lionet {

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
  google::SetLogDestination(google::GLOG_INFO, path.c_str());
}

}  // namespace lionet
