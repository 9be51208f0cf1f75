#include "job/site.h"

#include <cstdlib>
#include <system_error>

#include "base/build_info.h"
#include "base/fail.h"
#include "job/parse/text_format.h"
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

fs::path XdgFolder(const char* variable, const fs::path& otherwise) {
  // The XDG Base Directory Specification has a relative path ignored.
  const fs::path xdg = FromEnvironment(variable);
  return xdg.is_absolute() ? xdg / "lionet" : UnderHome(otherwise / "lionet");
}

fs::path CacheFolder(const std::string& setting, const fs::path& file) {
  if (setting.starts_with("~/")) return UnderHome(setting.substr(2));
  if (!setting.empty()) return file.parent_path() / setting;
  return XdgFolder("XDG_CACHE_HOME", ".cache");
}

void Validate(const SiteProto& site, const fs::path& file) {
  const SiteProto::PortRange& ports = site.ports();
  if (site.has_ports() &&
      (ports.first() < 1 || ports.first() > ports.last() || ports.last() > 65535)) {
    throw BadInput("{}: `ports` needs a `first` and a `last`, in order, from 1 to 65535",
                   file.string());
  }
  for (const double seconds :
       {site.host_timeout_seconds(), site.launch_timeout_seconds(), site.join_timeout_seconds()}) {
    if (!(seconds >= 1)) {
      throw BadInput("{}: a timeout is at least 1 second, not {:g}", file.string(), seconds);
    }
  }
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
  Validate(site, file);
  return {CacheFolder(site.cache_dir(), file),
          file.parent_path(),
          XdgFolder("XDG_STATE_HOME", ".local/state"),
          site.ports().first(),
          site.ports().last(),
          site.network_interface(),
          site.host_timeout_seconds(),
          site.launch_timeout_seconds(),
          site.join_timeout_seconds()};
}

}  // namespace lionet
