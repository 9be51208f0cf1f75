// Pieces of messages and commands.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lionet {

// "512 B", "47.9 MiB".
std::string FormatBytes(uint64_t bytes);

// "1 worker", "2 workers".
std::string Counted(int64_t count, std::string_view noun);

// "a, b, c".
std::string Join(const std::vector<std::string>& words, std::string_view separator = ", ");

// The text as one quoted word of a shell's command.
std::string ShellWord(const std::string& text);

// " Did you mean 'x'?" for the known word that is a few typing errors from `word`, else "".
std::string Suggestion(std::string_view word, const std::vector<std::string>& known);

}  // namespace lionet
