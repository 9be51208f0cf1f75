// What a libFuzzer target of tool/check/fuzz.sh defines. A target is test/fuzz/NAME_fuzz.cc, and
// its lines that start with "// Instruments:" list the sources to compile with coverage and
// sanitizers. All else comes from the built library.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace lionet {

// Sound inputs to start from.
std::vector<std::string> FuzzSeeds();

// It may throw an Error. Any other exception is a finding, as are a crash, a hang, a leak and a
// large allocation.
void Fuzz(std::string_view bytes);

// For a target to call: the path of a scratch file with this name and content.
std::filesystem::path FuzzFile(const std::string& name, std::string_view bytes);

}  // namespace lionet
