// What configure decided for this build.
#pragma once

#include <filesystem>
#include <string>

namespace lionet {

// "0.1.0".
std::string Version();

// The summary that configure ends with: whole lines, of which the first is "Lionet <version>".
std::string BuildSummary();

// Where the site settings are installed: <sysconfdir>/lionet/lionet.conf.
std::filesystem::path SiteConfigPath();

// Where the `lionet` program is installed.
std::filesystem::path InstalledProgram();

}  // namespace lionet
