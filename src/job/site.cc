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

fs::path PathOf(const std::string& setting, const fs::path& file) {
  return setting.starts_with("~/") ? UnderHome(setting.substr(2)) : file.parent_path() / setting;
}

std::string Python(const SiteProto& site, const fs::path& file) {
  std::string named = FromEnvironment("LIONET_PYTHON");
  if (!site.has_python() && !named.empty()) return named;
  const bool is_name = site.python().find('/') == std::string::npos;
  return is_name ? site.python() : PathOf(site.python(), file).string();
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
  return {site.cache_dir().empty() ? XdgFolder("XDG_CACHE_HOME", ".cache")
                                   : PathOf(site.cache_dir(), file),
          file.parent_path(),
          XdgFolder("XDG_STATE_HOME", ".local/state"),
          site.ports().first(),
          site.ports().last(),
          site.network_interface(),
          site.host_timeout_seconds(),
          site.launch_timeout_seconds(),
          site.join_timeout_seconds(),
          Python(site, file)};
}

}  // namespace lionet
