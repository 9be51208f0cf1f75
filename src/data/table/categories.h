// The classes of the training data, or a column's categories, as another file may spell them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "lionet/input.pb.h"

namespace lionet {

class Categories {
 public:
  explicit Categories(const google::protobuf::RepeatedPtrField<std::string>& names);

  // A name's place. Other programs save True as TRUE, 007 as 7 and 3 as 3.0, so such a spelling
  // will do if it fits only one. Two codes such as 250.0 and 250.00 never match.
  std::optional<int32_t> Find(const std::string& text) const;
  // Ends a sentence about a text that it does not find. `what` is "classes" or "categories".
  std::string Unknown(const std::string& text, const char* what) const;

 private:
  std::vector<std::string> names_;
  std::map<std::string, int32_t> exact_;
  std::multimap<std::string, int32_t> alike_;
};

// "3" for "3.0" or "003", and the text itself unless it is a whole number.
std::string PlainSpelling(const std::string& text);

// The names in a cell of several labels, between any of the `separators`. A list as Python or JSON
// writes it, such as ['a', 'b'], has its own.
std::vector<std::string> SplitLabels(std::string_view cell, std::string_view separators);

}  // namespace lionet
