#include "formats/imported_job.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "job/parse/includes.h"
#include "predict/output_file.h"
#include "store/file.h"

namespace lionet {

namespace fs = std::filesystem;

std::string Quoted(std::string_view text) {
  std::string quoted = "\"";
  for (const unsigned char byte : text) {
    const bool is_special = byte < ' ' || byte == '"' || byte == '\\' || byte == '$';
    quoted += is_special ? fmt::format("\\{:03o}", byte) : std::string(1, static_cast<char>(byte));
  }
  return quoted + '"';
}

std::string QuotedList(std::vector<std::string> texts) {
  for (std::string& text : texts) text = Quoted(text);
  return texts.size() == 1 ? texts[0] : "[" + Join(texts) + "]";
}

fs::path Absolute(const fs::path& path) {
  if (path.empty()) throw BadInput("the name of a file or folder is empty");
  std::error_code absent;
  const fs::path whole = fs::absolute(path);
  const bool climbs = std::ranges::count(whole, "..") > 0;
  const fs::path plain = climbs ? fs::weakly_canonical(whole, absent) : whole.lexically_normal();
  return plain.has_filename() ? plain : plain.parent_path();
}

void CheckJobFile(const std::string& output, bool overwrite, const std::vector<std::string>& read) {
  CheckOutputFile(output, read);
  if (!IsThere(output)) return;
  if (!overwrite) throw BadInput("{} exists; name another --output, or add --overwrite", output);
  // An earlier job may lie in the model's folder, but nothing else there is replaced.
  if (fs::path(output).extension() == ".conf") return;
  throw BadInput("{} exists, and --overwrite replaces only a .conf file", output);
}

std::string JobName(const std::string& output, const std::vector<std::string>& read) {
  const std::string name = fs::path(output).stem();
  // The data may be a part of such a folder, as photos/train is.
  const fs::path workspace = Absolute(name);
  const auto is_namesake = [&](const std::string& path) {
    const fs::path whole = Absolute(path);
    return whole.filename() == name || whole.parent_path() == workspace;
  };
  return std::ranges::any_of(read, is_namesake) ? name + "-tuned" : name;
}

Job UnwrittenJob(const std::string& output, const std::string& text) {
  JobSource source;
  source.path = output;
  source.text = SpliceIncludes(output, text);
  source.is_written_out = true;  // No line of a job that is not yet written helps in a message.
  return Job(source);
}

}  // namespace lionet
