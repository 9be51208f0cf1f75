#include "job/site.h"

#include <cstdlib>
#include <system_error>

#include "base/build_info.h"
#include "job/text_format.h"
#include "lionet/site.pb.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

fs::path FromEnvironment(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? "" : value;
}

fs::path UnderHome(const fs::path& relative) {
  const fs::path home = FromEnvironment("HOME");
  return home.empty() ? home : home / relative;
}

fs::path CacheFolder(const std::string& setting, const fs::path& file) {
  if (setting.starts_with("~/")) return UnderHome(setting.substr(2));
  if (!setting.empty()) return file.parent_path() / setting;
  // The XDG Base Directory Specification has a relative path ignored.
  const fs::path xdg = FromEnvironment("XDG_CACHE_HOME");
  return xdg.is_absolute() ? xdg / "lionet" : UnderHome(".cache/lionet");
}

}  // namespace

SiteSettings ReadSiteSettings() {
  fs::path file = FromEnvironment("LIONET_CONF");
  if (file.empty()) file = SiteConfigPath();
  SiteProto site;
  if (std::error_code ignored; fs::exists(file, ignored)) {
    google::protobuf::TextFormat::ParseInfoTree lines;
    ParseText({file.string()}, ReadTextFile(file.string(), "site settings"), site, lines);
  }
  return {CacheFolder(site.cache_dir(), file)};
}

}  // namespace lionet
