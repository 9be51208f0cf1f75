// The settings of this installation, which no job changes.
#pragma once

#include <filesystem>
#include <string>

namespace lionet {

struct SiteSettings {
  // For compiled kernels and tokens. It may not exist yet. Empty if the user has no home.
  std::filesystem::path cache_folder;
  // Where the settings are read from, and where `hostfile` and `profile` are looked for.
  std::filesystem::path folder;
  // Where this user's running jobs are recorded. Empty if the user has no home.
  std::filesystem::path state_folder;

  // As in site.proto. Both ports are 0 if the system is to choose.
  int first_port = 0;
  int last_port = 0;
  std::string network_interface;
  double host_timeout_seconds = 0;
  double launch_timeout_seconds = 0;
  double join_timeout_seconds = 0;
  std::string python{};
};

// From the file that $LIONET_CONF names, else the installed lionet.conf. Without a file, the
// defaults.
SiteSettings ReadSiteSettings();

}  // namespace lionet
