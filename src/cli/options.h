// A command's options. CLI11 parses them, behind this class because its header takes about as long
// to compile as five other files.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}  // namespace CLI

namespace lionet {

// A name is "--device", or "JOB" for a positional argument. Targets must outlive the parsing.
// An empty `help` hides the option.
class Options {
 public:
  explicit Options(CLI::App& command) : command_(command) {}

  void Flag(const std::string& name, bool& target, const std::string& help);
  void Text(const std::string& name, std::optional<std::string>& target, const std::string& help);
  void RequiredText(const std::string& name, std::string& target, const std::string& help);
  // One value each time the option is given.
  void Repeated(const std::string& name, std::vector<std::string>& target, const std::string& help,
                bool required = false);
  void Integer(const std::string& name, std::optional<int>& target, int least, int most,
               const std::string& help);
  void Number(const std::string& name, std::optional<double>& target, double least, double most,
              const std::string& help);

 private:
  CLI::App& command_;
};

// What --help says of a command.
struct CommandHelp {
  struct Option {
    std::string name;
    std::string value;  // Its kind, such as "INT"; empty for a flag.
    std::string help;
    bool required = false;
  };
  std::string name;
  std::string summary;
  std::string example;
  std::vector<Option> options;
};
std::vector<CommandHelp> DescribeCommands();

// Takes the arguments after the program's name, and returns what to run. Throws on a misuse.
std::function<int()> ParseCommandLine(std::vector<std::string> arguments);

}  // namespace lionet
