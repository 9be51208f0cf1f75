// A job's `include`s, and the marks that they leave in its text.
// Instruments: src/job/parse/includes.cc src/job/parse/lexer.cc src/job/parse/text_format.cc
#include <algorithm>

#include "fuzz/fuzz.h"
#include "job/parse/includes.h"

namespace lionet {

std::vector<std::string> FuzzSeeds() {
  return {"include \"part\"\nlet b: 2", "include 'job.conf'",
          "#@line 3 other\na { include: kTest }"};
}

void Fuzz(std::string_view bytes) {
  // Without a slash, it names no file outside the scratch folder and the families.
  std::string text(bytes);
  std::ranges::replace(text, '/', '_');
  FuzzFile("part.blocks", "let a: 1\ninclude \"decoder\"");
  const std::string path = FuzzFile("job.conf", text).string();
  SplicedName(path, SpliceIncludes(path, text)).At(static_cast<int>(bytes.size()));
}

}  // namespace lionet
