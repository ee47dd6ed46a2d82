#include "frontends/paddle/dataflow.h"

#include <fmt/core.h>

namespace lockstep {

Ancestry ancestry_of(const ops::SourceProgram& program, const std::vector<std::string>& targets) {
  Ancestry ancestry{.variables = {targets.begin(), targets.end()}};
  // Variables are overwritten in place, so this holds only those whose writer is still to be found.
  std::set<std::string> wanted = ancestry.variables;
  for (auto op = program.ops.rbegin(); op != program.ops.rend(); ++op) {
    if (op->role != ops::OpRole::kForward) continue;
    // These keep what earlier ops wrote to their outputs.
    const bool adds = op->type == "write_to_array" || op->type == "while";
    size_t found = 0;
    for (const std::string& name : op->all_outputs())
      found += adds ? wanted.count(name) : wanted.erase(name);
    if (found == 0) continue;
    ancestry.ops.insert(op->index);
    for (const std::string& name : op->all_inputs()) {
      wanted.insert(name);
      ancestry.variables.insert(name);
    }
  }
  return ancestry;
}

bool is_stored(const ops::SourceProgram& program, const std::string& name) {
  return program.is_persistable(name) && program.find(name)->is_tensor &&
         differentiated_variable(name).empty();
}

std::string short_description(const ops::SourceOp& op) {
  return fmt::format("{}#{}", op.type, op.index);
}

std::string describe(const ops::SourceProgram& program, const ops::SourceOp& op) {
  std::string place = fmt::format("{}: op {}, {}", program.file, op.index, op.type);
  if (op.outputs.empty()) return place;
  const std::string usual = op.output("Out");
  return fmt::format("{}, which writes {}", place,
                     quote(usual.empty() ? op.all_outputs().front() : usual));
}

}  // namespace lockstep
