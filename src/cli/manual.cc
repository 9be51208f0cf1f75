// lionet manual man|bash: the man page and the bash completion, which the build makes from the
// commands' own definitions.
#include <memory>
#include <string_view>

#include "base/build_info.h"
#include "base/fail.h"
#include "base/text.h"
#include "cli/command.h"
#include "driver/weights.h"

namespace lionet {
namespace {

constexpr std::string_view kManPage = R"(.TH LIONET 1 "" "Lionet {}" "User Commands"
.SH NAME
lionet \- train the neural net that a job file describes
.SH SYNOPSIS
.B lionet
.I COMMAND
.RI [ OPTION ...]
.br
.B lionet
.RI [ COMMAND ]
.B \-\-help
.br
.B lionet \-\-version
.SH DESCRIPTION
A job file, in protobuf's text format, fixes a net, its data, its updater and its processes.
Results go to standard output, and progress and errors to standard error.
.SH COMMANDS
{}.SH EXIT STATUS
0 when done; 2 for a bad job, argument or data file; 1 if the run failed;
128 + N if signal N stopped it.
.SH FILES
.TP
{}
This site's settings.
)";

// Where it offers nothing, bash completes a file's name.
constexpr std::string_view kCompletion = R"sh(# Bash completion for lionet.
_lionet() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} choices=--help
  if ((COMP_CWORD == 1)); then
    choices+=' --version {}'
  elif [[ $word == -* ]]; then
    case ${{COMP_WORDS[1]}} in
{}    esac
  else
    choices=
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}}
complete -o default -F _lionet lionet
)sh";

bool IsPositional(const CommandHelp::Option& option) { return !option.name.starts_with('-'); }

// So that troff prints the characters that a user must type, and takes no line for a request.
std::string Troff(std::string_view text) {
  const std::map<char, std::string> escapes = {
      {'\\', "\\e"}, {'-', "\\-"}, {'\'', "\\(aq"}, {'`', "\\(ga"}, {'\n', "\n\\&"}};
  std::string escaped = "\\&";
  for (const char letter : text) {
    escaped += escapes.contains(letter) ? escapes.at(letter) : std::string(1, letter);
  }
  return escaped;
}

std::string ManPage() {
  std::string sections;
  for (const CommandHelp& command : DescribeCommands()) {
    std::string usage = "lionet " + command.name;
    std::string options;
    for (const CommandHelp::Option& option : command.options) {
      const std::string value =
          IsPositional(option) || option.value.empty() ? "" : " " + option.value;
      if (option.required) usage += " " + option.name + value;
      if (!option.required && IsPositional(option)) usage += " [" + option.name + "]";
      options += fmt::format(".TP\n\\fB{}\\fI{}\\fR\n{}\n", Troff(option.name), Troff(value),
                             Troff(option.help));
    }
    sections += fmt::format(".SS {}\n{}\n{}.PP\nExample:\n.RS\n{}\n.RE\n", Troff(usage),
                            Troff(command.summary), options, Troff(command.example));
  }
  return fmt::format(kManPage, Version(), sections, Troff(SiteConfigPath().string()));
}

std::string Completion() {
  std::vector<std::string> names;
  std::string cases;
  for (const CommandHelp& command : DescribeCommands()) {
    names.push_back(command.name);
    std::string options;
    for (const CommandHelp::Option& option : command.options) {
      if (!IsPositional(option)) options += " " + option.name;
    }
    cases += fmt::format("      {}) choices+='{}' ;;\n", command.name, options);
  }
  return fmt::format(kCompletion, Join(names, " "), cases);
}

std::function<int()> Define(Options& options) {
  const auto format = std::make_shared<std::string>();
  options.RequiredText("FORMAT", *format, "man or bash");
  return [format] {
    if (*format != "man" && *format != "bash") throw BadInput("the format is man or bash");
    PrintResult(*format == "man" ? ManPage() : Completion());
    return 0;
  };
}

const Registration<Command> kCommand({"manual"}, {"", "", Define});

}  // namespace
}  // namespace lionet
