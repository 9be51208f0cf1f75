#include "cli/options.h"

#include <CLI/CLI.hpp>

#include "base/build_info.h"
#include "base/fail.h"
#include "base/text.h"
#include "cli/command.h"

namespace lionet {
namespace {

CLI::Option* Shown(CLI::Option* option, const std::string& help) {
  return help.empty() ? option->group("") : option;
}

template <typename T>
CLI::Option* AddOptional(CLI::App& command, const std::string& name, std::optional<T>& target,
                         const std::string& help) {
  return Shown(command.add_option_function<T>(
                   name, [&target](const T& value) { target = value; }, help),
               help);
}

// Unlike CLI::Range, it keeps its bounds out of the help, and refuses NaN.
CLI::Validator Between(double least, double most) {
  return {[=](const std::string& text) {
            const double value = std::strtod(text.c_str(), nullptr);
            return value >= least && value <= most
                       ? std::string()
                       : fmt::format("'{}' is not a number from {} to {}", text, least, most);
          },
          ""};
}

}  // namespace

void Options::Flag(const std::string& name, bool& target, const std::string& help) {
  Shown(command_.add_flag(name, target, help), help);
}

void Options::Text(const std::string& name, std::optional<std::string>& target,
                   const std::string& help) {
  AddOptional(command_, name, target, help);
}

void Options::RequiredText(const std::string& name, std::string& target, const std::string& help) {
  Shown(command_.add_option(name, target, help)->required(), help);
}

// Not CLI11's own vectors, which would take "[a,b]" apart.
void Options::Repeated(const std::string& name, std::vector<std::string>& target,
                       const std::string& help, bool required) {
  Shown(command_.add_option(name)->description(help), help)
      ->required(required)
      ->type_name("TEXT")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->each([&target](const std::string& value) { target.push_back(value); });
}

void Options::Integer(const std::string& name, std::optional<int>& target, int least, int most,
                      const std::string& help) {
  AddOptional(command_, name, target, help)->check(Between(least, most));
}

void Options::Number(const std::string& name, std::optional<double>& target, double least,
                     double most, const std::string& help) {
  AddOptional(command_, name, target, help)->check(Between(least, most));
}

std::vector<CommandHelp> DescribeCommands() {
  std::vector<CommandHelp> commands;
  for (const std::string& name : Registry<Command>::Names()) {
    const Command& command = *Registry<Command>::Find(name);
    if (command.summary.empty()) continue;
    CLI::App app;
    app.set_help_flag();  // Removes it.
    Options options(app);
    const auto owner_of_targets = command.define(options);
    commands.push_back({name, command.summary, command.example, {}});
    for (const CLI::Option* option : app.get_options()) {
      if (option->get_group().empty()) continue;
      commands.back().options.push_back(
          {option->get_name(), option->get_expected_min() > 0 ? option->get_type_name() : "",
           option->get_description(), option->get_required()});
    }
  }
  return commands;
}

std::function<int()> ParseCommandLine(std::vector<std::string> arguments) {
  const std::vector<std::string> names = Registry<Command>::Names();
  if (arguments.empty()) arguments = {"--help"};
  if (arguments[0] == "help") {
    arguments.erase(arguments.begin());
    arguments.emplace_back("--help");
  }
  if (!arguments[0].starts_with('-') && Registry<Command>::Find(arguments[0]) == nullptr) {
    throw BadInput("there is no command '{}'.{} See `lionet --help`.", arguments[0],
                   Suggestion(arguments[0], names));
  }
  CLI::App app("Lionet trains the neural net that a job file describes.", "lionet");
  app.set_version_flag("--version", BuildSummary().substr(0, BuildSummary().size() - 1));
  app.footer("`lionet COMMAND --help` gives a command's options, and an example.");
  app.require_subcommand(1);
  std::map<std::string, std::function<int()>> actions;
  for (const std::string& name : names) {
    const Command& command = *Registry<Command>::Find(name);
    CLI::App& subcommand = *app.add_subcommand(name, command.summary);
    subcommand.footer("Example:\n  " + command.example);
    if (command.summary.empty()) subcommand.group("");
    Options options(subcommand);
    actions[name] = command.define(options);
  }
  try {
    std::ranges::reverse(arguments);  // As CLI11 takes them.
    app.parse(arguments);
  } catch (const CLI::Success& request) {
    app.exit(request);  // Prints the help or the version.
    return [] { return 0; };
  } catch (const CLI::ParseError& error) {
    throw BadInput("{}. See --help.", error.what());
  }
  return actions.at(app.get_subcommands().at(0)->get_name());
}

}  // namespace lionet
