// A job's `include "name"`, which stands for another file's text. The text is spliced in when the
// job is read, so no other process needs the file. Comments mark where each stretch came from:
//
//   #@line 1 /usr/share/lionet/families/llama.blocks
//   ...
//   #@line 12
//
// One without a name leads back to the job file.
#pragma once

#include <string>

#include "job/parse/text_format.h"

namespace lionet {

// `text`, which is that of the file `path`, with every `include` outside brackets replaced. A file
// is looked for beside the one that names it, and then among the installed families, each time as
// it is named and then with the ending .blocks.
std::string SpliceIncludes(const std::string& path, const std::string& text);

// The name of a spliced text, which knows each line's own file.
TextName SplicedName(const std::string& path, const std::string& text);

}  // namespace lionet
