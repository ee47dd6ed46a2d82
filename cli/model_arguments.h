#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/command.h"
#include "compiler/program.h"

namespace lockstep {

class Scorer;

// MODEL and FILE..., for the commands that score rows.
struct ModelArguments {
  std::string model;
  std::vector<std::string> files;
  std::vector<std::string> settings;
  std::string device = "auto";

  std::vector<Argument> arguments();
  // Loads the model, and calls `use` with a scorer for the files.
  void score(Mode mode, const std::function<void(Scorer&)>& use) const;
};

}  // namespace lockstep
