// Writes out a job's `let`, `block`, `use`, `if` and $ as plain protobuf text:
//
//   let width: 64
//   block dense(outputs, squash: true) {
//     layer { name: "fc" type: kInnerProduct innerproduct_conf { num_output: $outputs } }
//     if $squash { layer { type: kTanh } }
//   }
//   neuralnet { ... use dense { name: "hidden" repeat: 3 outputs: $(width * (index + 1)) } ... }
//
// Names and sources are left as they are written, for connect.h. A use becomes a *heading*, a
// `layer` that holds only the use's own name, source and settings, and then the block's text.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "job/parse/text_format.h"

namespace lionet {

// The text of each name's value.
using Bindings = std::map<std::string, std::string, std::less<>>;

// $input becomes a string of this and the index of its use.
inline constexpr std::string_view kInputMark = "$input of use ";
inline constexpr int kNoUse = -1;

struct Expansion {
  struct Use {
    int parent = kNoUse;
    int line = 0;     // In the file.
    int heading = 0;  // The line of `text` that holds it.
  };
  struct Line {
    int line = 0;  // In the file.
    int use = kNoUse;
  };

  std::string text;
  std::vector<Line> lines;  // For each of `text`; empty if that is the file itself.
  std::vector<Use> uses;    // A repeat is one use, with one inside it for each round.

  // For a line of `text`: "resnet.conf:12 (used at line 40)".
  std::string Where(const TextName& file, int line) const;
};

// `overrides` win over the file's own `let`s outside blocks, and each must have one.
Expansion ExpandFile(const TextName& name, const std::string& text, const Bindings& overrides);

// Moves the `let`s of a --set to `overrides`, and returns the rest of it.
std::string ExpandPatch(const TextName& name, const std::string& text, Bindings& overrides);

}  // namespace lionet
