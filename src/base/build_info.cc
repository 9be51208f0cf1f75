#include "base/build_info.h"

#include "build_facts.h"

namespace lionet {

std::string Version() { return PACKAGE_VERSION; }

std::string BuildSummary() { return LIONET_SUMMARY; }

std::filesystem::path SiteConfigPath() { return LIONET_SITE_CONFIG; }

std::filesystem::path InstalledProgram() { return LIONET_PROGRAM; }

}  // namespace lionet
