// The names that a `class_file` gives to the classes, by label.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace lionet {

// Of a text with a name on each line or, if it ends in .json, of a published model's settings:
// transformers' `id2label`, or timm's `label_names` with their `label_descriptions`. Settings that
// name no classes give none.
std::vector<std::string> ReadClassNames(const std::filesystem::path& path,
                                        const std::string& encoding = "");

}  // namespace lionet
