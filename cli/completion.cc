// Writes shell completion from the commands' own arguments.
#include <fmt/format.h>

#include <memory>

#include "cli/commands.h"

namespace lockstep {
namespace {

// A straight quote would end the shell's string, and brackets mean something to zsh's _arguments.
std::string description(std::string_view help) {
  std::string text;
  for (const char c : help.substr(0, help.find(". "))) {
    if (c == '\'') {
      text += "’";
    } else if (c != '[' && c != ']' && c != '\\') {
      text += c;
    }
  }
  return text;
}

std::string words(const std::vector<std::string>& all) {
  return fmt::to_string(fmt::join(all, " "));
}

void print_bash(const std::vector<Command>& commands) {
  std::vector<std::string> names;
  std::string options;
  std::string values;
  for (const Command& command : commands) {
    names.push_back(command.name);
    std::vector<std::string> flags;
    std::string otherwise;
    for (const Argument& argument : command.arguments) {
      if (!argument.is_option()) {
        if (argument.choices.empty()) continue;
        otherwise =
            fmt::format("      '{} '*) words='{}' ;;\n", command.name, words(argument.choices));
        continue;
      }
      flags.push_back(argument.name);
      if (argument.choices.empty()) continue;
      values += fmt::format("      '{} {}') words='{}' ;;\n", command.name, argument.name,
                            words(argument.choices));
    }
    values += otherwise;
    flags.emplace_back("--help");
    options += fmt::format("      {}) words='{}' ;;\n", command.name, words(flags));
  }
  fmt::print(R"(_lockstep() {{
  local word=$2 previous=$3 words=
  if ((COMP_CWORD == 1)); then
    words='{} --help --version'
  elif [[ $word == -* ]]; then
    case ${{COMP_WORDS[1]}} in
{}    esac
  else
    case "${{COMP_WORDS[1]}} $previous" in
{}    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}}
complete -o default -F _lockstep lockstep
)",
             words(names), options, values);
}

std::string zsh_argument(const Argument& argument) {
  const std::string action =
      argument.choices.empty() ? "_files" : "(" + words(argument.choices) + ")";
  const char* repeats = argument.is_repeated() ? "*" : "";
  if (!argument.is_option()) return fmt::format("'{}:{}:{}'", repeats, argument.name, action);
  if (argument.is_switch())
    return fmt::format("'{}[{}]'", argument.name, description(argument.help));
  return fmt::format("'{}{}=[{}]:value:{}'", repeats, argument.name, description(argument.help),
                     action);
}

void print_zsh(const std::vector<Command>& commands) {
  fmt::print("#compdef lockstep\nif ((CURRENT == 2)); then\n  local -a names=(\n");
  for (const Command& command : commands) {
    fmt::print("    '{}:{}'\n", command.name, description(command.summary));
  }
  fmt::print("  )\n  _describe command names\n  return\nfi\n");
  fmt::print("shift words\n((CURRENT--))\ncase $words[1] in\n");
  for (const Command& command : commands) {
    fmt::print("  {}) _arguments '--help[Print the help]'", command.name);
    for (const Argument& argument : command.arguments) {
      fmt::print(" \\\n    {}", zsh_argument(argument));
    }
    fmt::print(" ;;\n");
  }
  fmt::print("esac\n");
}

void print_fish(const std::vector<Command>& commands) {
  for (const Command& command : commands) {
    fmt::print("complete -c lockstep -f -n __fish_use_subcommand -a {} -d '{}'\n", command.name,
               description(command.summary));
    for (const Argument& argument : command.arguments) {
      if (!argument.is_option() && argument.choices.empty()) continue;
      fmt::print("complete -c lockstep -n '__fish_seen_subcommand_from {}'", command.name);
      if (argument.is_option()) {
        fmt::print(" -l {}{} -d '{}'", argument.name.substr(2), argument.is_switch() ? "" : " -r",
                   description(argument.help));
      }
      if (!argument.choices.empty()) fmt::print(" -f -a '{}'", words(argument.choices));
      fmt::print("\n");
    }
  }
}

}  // namespace

Command completion_command() {
  auto shell = std::make_shared<std::string>();
  return {"completion",
          "Print a script that completes commands and options in a shell",
          {{.name = "SHELL",
            .value = shell.get(),
            .help = "The shell: bash, zsh or fish",
            .required = true,
            .choices = {"bash", "zsh", "fish"}}},
          [shell] {
            const std::vector<Command> commands = documented_commands();
            if (*shell == "bash") print_bash(commands);
            if (*shell == "zsh") print_zsh(commands);
            if (*shell == "fish") print_fish(commands);
            return ExitStatus::kDone;
          }};
}

}  // namespace lockstep
