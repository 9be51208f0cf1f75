// The settings of this installation, which no job changes.
#pragma once

#include <filesystem>

namespace lionet {

struct SiteSettings {
  // For compiled kernels. It may not exist yet. Empty if the user has no home to keep one in.
  std::filesystem::path cache_folder;
};

// From the file that $LIONET_CONF names, else the installed lionet.conf. Without a file, the
// defaults.
SiteSettings ReadSiteSettings();

}  // namespace lionet
