#include "cli/command.h"

#include <fmt/format.h>

namespace lockstep {

bool Argument::is_repeated() const {
  return std::holds_alternative<std::vector<std::string>*>(value);
}

std::string Argument::value_name() const {
  return choices.empty() ? placeholder : fmt::to_string(fmt::join(choices, "|"));
}

std::string Argument::full_help() const {
  if (help.empty() || required || help.find("Default:") != std::string::npos) return help;
  std::string initial;
  if (auto* const* text = std::get_if<std::string*>(&value)) initial = **text;
  // A number below the minimum stands for "not given".
  if (auto* const* number = std::get_if<int64_t*>(&value);
      number != nullptr && **number >= minimum.value_or(1)) {
    initial = std::to_string(**number);
  }
  return initial.empty() ? help : fmt::format("{}. Default: {}", help, initial);
}

}  // namespace lockstep
