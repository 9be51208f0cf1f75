#include "launch/host_file.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <filesystem>
#include <set>
#include <sstream>

#include "base/fail.h"
#include "base/text.h"
#include "job/parse/text_format.h"
#include "runtime/devices.h"

namespace lionet {
namespace {

constexpr size_t kMaxHosts = 4096;

// Split at blanks, up to a comment. Quotes keep blanks and # within a word.
std::vector<std::string> Words(const std::string& line) {
  std::vector<std::string> words(1);
  char quote = 0;
  for (const char letter : line) {
    if (letter == quote) {
      quote = 0;
    } else if (quote == 0 && (letter == '"' || letter == '\'')) {
      quote = letter;
    } else if (quote == 0 && letter == '#') {
      break;
    } else if (quote == 0 && std::isspace(static_cast<unsigned char>(letter))) {
      words.emplace_back();
    } else {
      words.back() += letter;
    }
  }
  if (quote != 0) throw BadInput("a quote is not closed");
  std::erase(words, "");
  return words;
}

// Launchers hand names on to ssh and to shells, so none may look like an option or like code.
void CheckName(const std::string& name, const char* what) {
  const bool plain = std::ranges::all_of(name, [](unsigned char letter) {
    return std::isalnum(letter) || letter == '.' || letter == '-' || letter == '_';
  });
  if (name.empty() || name.size() > 253 || name[0] == '-' || !plain) {
    throw BadInput(
        "'{:.80}' is not a {} name, which has only ASCII letters, digits, '.', '_' and inner '-'. "
        "A line is: [user@]host [slots=N] [device=LIST] [lionet=PATH]",
        name, what);
  }
}

void ApplySetting(const std::string& key, const std::string& value, Host& host) {
  const std::vector<std::string> keys = {"slots", "device", "lionet"};
  if (std::ranges::count(keys, key) == 0) {
    throw BadInput("'{:.80}' is none of slots=N, device=LIST and lionet=PATH.{}", key,
                   Suggestion(key, keys));
  }
  if (value.empty()) throw BadInput("{0} has no value; write {0}=VALUE, without spaces", key);
  if (key == "slots") {
    const char* end = value.data() + value.size();
    host.slots = 0;
    if (std::from_chars(value.data(), end, host.slots).ptr != end || host.slots < 1 ||
        host.slots > kMaxSlots) {
      throw BadInput("slots={:.80} is not a whole number from 1 to {}", value, kMaxSlots);
    }
  } else if (key == "device") {
    ParseDeviceList(value);
    host.devices = value;
  } else {
    host.program = value;
  }
}

Host ParseHost(const std::vector<std::string>& words) {
  Host host{.name = words[0]};
  if (const size_t at = host.name.find('@'); at != std::string::npos) {
    host.user = host.name.substr(0, at);
    host.name.erase(0, at + 1);
    CheckName(host.user, "user");
  }
  CheckName(host.name, "host");
  std::set<std::string> given;
  for (size_t i = 1; i < words.size(); ++i) {
    const std::string key = words[i].substr(0, words[i].find('='));
    if (!given.insert(key).second) throw BadInput("{} is given twice", key);
    ApplySetting(key, words[i].substr(std::min(key.size() + 1, words[i].size())), host);
  }
  return host;
}

void Add(const Host& host, std::vector<Host>& hosts) {
  const auto same = std::ranges::find(hosts, host.name, &Host::name);
  if (same == hosts.end()) {
    if (hosts.size() == kMaxHosts) throw BadInput("there are more than {} hosts", kMaxHosts);
    return hosts.push_back(host);
  }
  if (same->user != host.user || same->devices != host.devices || same->program != host.program) {
    throw BadInput("{} is listed above with other settings; give it one line", host.name);
  }
  same->slots += host.slots;
  if (same->slots > kMaxSlots) throw BadInput("{} has more than {} slots", host.name, kMaxSlots);
}

}  // namespace

std::vector<Host> ReadHostFile(const std::string& path) {
  if (std::error_code ignored; std::filesystem::is_other(path, ignored)) {
    throw BadInput("{}: the host file is read more than once, so it must be a plain file", path);
  }
  std::istringstream text(PlainText({path}, ReadTextFile(path, "host file")));
  std::vector<Host> hosts;
  int number = 1;
  for (std::string line; std::getline(text, line); ++number) {
    try {
      if (const auto words = Words(line); !words.empty()) Add(ParseHost(words), hosts);
    } catch (const Error& error) {
      throw BadInput("{}:{}: {}", path, number, error.what());
    }
  }
  if (hosts.empty()) throw BadInput("{}: the host file lists no host", path);
  return hosts;
}

}  // namespace lionet
