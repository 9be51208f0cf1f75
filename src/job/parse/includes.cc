#include "job/parse/includes.h"

#include <dlfcn.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <vector>

#include "base/fail.h"
#include "base/text.h"
#include "build_facts.h"
#include "family_folders.h"
#include "job/excerpt.h"
#include "job/parse/lexer.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMark = "#@line ";
constexpr size_t kMaxPathBytes = 4096;

// It is found from the library, so that a build tree or an installation may be moved as a whole.
fs::path FamilyFolder() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&FamilyFolder), &library);
  const fs::path folder = fs::weakly_canonical(library.dli_fname).parent_path();
  const fs::path configured = LIONET_INSTALLED_FAMILIES;
  const fs::path moved = folder.filename() == ".libs"
                             ? folder.parent_path() / LIONET_SOURCE_FAMILIES
                             : folder / configured.lexically_relative(LIONET_LIBDIR);
  std::error_code absent;
  return fs::exists(moved, absent) ? moved.lexically_normal() : configured;
}

fs::path FindIncluded(const TextName& includer, const Lexeme& token) {
  const std::string_view quoted = token.text;
  if (quoted.size() < 3 || quoted.back() != quoted.front()) {
    throw BadInput("{}: write include \"name\"", includer.At(token.line));
  }
  const std::string name(quoted.substr(1, quoted.size() - 2));
  const fs::path families = FamilyFolder();
  for (const fs::path& folder : {fs::path(includer.name).parent_path(), families}) {
    for (const fs::path& file : {folder / name, folder / (name + ".blocks")}) {
      if (std::error_code absent; fs::is_regular_file(file, absent)) return file;
    }
  }
  std::vector<std::string> known;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(families, absent)) {
    known.push_back(entry.path().stem().string());
  }
  throw BadInput("{}: there is no file '{}' to include, beside this one or in {}.{}",
                 includer.At(token.line), Excerpt(name), families.string(),
                 Suggestion(Excerpt(name), known));
}

class Splicer {
 public:
  std::string Run(const std::string& path, const std::string& text) {
    Append(path, text);
    return std::move(out_);
  }

 private:
  void Append(const std::string& path, const std::string& raw) {
    const TextName name{path};
    const std::string text = PlainText(name, raw);
    const std::vector<Lexeme> tokens = Lex(text);
    open_.emplace_back(path);
    size_t copied = 0;
    int depth = 0;
    for (size_t at = 0; at + 1 < tokens.size(); ++at) {
      const std::string_view word = tokens[at].text;
      const Lexeme& next = tokens[at + 1];
      depth += (word == "{" ? 1 : 0) - (word == "}" ? 1 : 0);
      if (word != "include" || next.kind != Lexeme::kString) continue;
      if (depth != 0) {
        throw BadInput("{}: a file can be included only outside all {{ }}", name.At(next.line));
      }
      out_.append(text, copied, word.data() - text.data() - copied);
      copied = next.text.data() + next.text.size() - text.data();
      Include(FindIncluded(name, next), name.At(next.line));
      Mark(next.line, open_.size() == 1 ? "" : path);
    }
    out_.append(text, copied);
    open_.pop_back();
  }

  void Include(const fs::path& file, const std::string& where) {
    const auto is_same = [&](const fs::path& other) {
      std::error_code absent;
      return fs::equivalent(file, other, absent);
    };
    if (std::ranges::any_of(open_, is_same)) {
      throw BadInput("{}: including {} leads round in a circle", where, file.string());
    }
    if (std::ssize(open_) > kMaxNesting) {
      throw BadInput("{}: `include` is nested past the limit of {} levels", where, kMaxNesting);
    }
    Mark(0, file.string());
    Append(file.string(), ReadTextFile(file.string(), "included file"));
    if (out_.size() > kMaxTextBytes) {
      throw BadInput("{}: with the files that it includes, the job is past the limit of {}", where,
                     FormatBytes(kMaxTextBytes));
    }
  }

  void Mark(int line, const std::string& file) {
    out_ += fmt::format("\n{}{} {}\n", kMark, line + 1, Excerpt(file, kMaxPathBytes));
  }

  std::string out_;
  std::vector<fs::path> open_;  // The job file, and those that are being included.
};

}  // namespace

std::string SpliceIncludes(const std::string& path, const std::string& text) {
  return text.find("include") == std::string::npos ? text : Splicer().Run(path, text);
}

TextName SplicedName(const std::string& path, const std::string& text) {
  TextName name{path};
  std::string_view rest = text;
  for (int line = 0; !rest.empty(); ++line) {
    const std::string_view row = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(row.size() + 1, rest.size()));
    if (!row.starts_with(kMark)) continue;
    const char* const last = row.data() + row.size();
    unsigned number = 0;
    const auto [end, error] = std::from_chars(row.data() + kMark.size(), last, number);
    if (error != std::errc() || number == 0 || number > kMaxTextBytes || end == last) continue;
    name.stretches.push_back({.start = line + 1,
                              .file = end + 1 == last ? path : std::string(end + 1, last),
                              .line = static_cast<int>(number) - 1});
  }
  return name;
}

}  // namespace lionet
