#include "frontends/paddle/op_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "frontends/paddle/backward.h"
#include "frontends/paddle/ops/op_def.h"
#include "frontends/paddle/rewrites.h"
#include "frontends/paddle/rings.h"
#include "frontends/paddle/stored_variables.h"

namespace lockstep {
namespace {

using Counts = std::map<std::string, int>;

std::string listing(const std::string& file, const Counts& counts) {
  if (counts.empty()) return "";
  std::string text = format_message("{}: has ops that Lockstep does not support:\n", file);
  for (const auto& [type, count] : counts) text += format_message("  {} x {}\n", count, type);
  return text;
}

bool is_supported(const ops::SourceOp& op) {
  if (const std::string type = forward_type(op); !type.empty()) {
    return ops::find_op(type) != nullptr;
  }
  return is_derivative(op) || ops::find_op(op.type) != nullptr;
}

}  // namespace

std::string paddle_op_table() {
  std::string page =
      "# Paddle ops\n\n"
      "`lockstep ops` prints this page. Each op runs on CPU and CUDA, and brings its `_grad` op "
      "with it.\nThe batch's rows may be on any axis; see [shapes](paddle.md#shapes).\n";
  for (const ops::OpFamily& family : ops::op_families()) {
    page += fmt::format("\n## {}\n\n| Op | Limits and differences |\n|---|---|\n", family.name);
    for (const ops::OpDef& op : family.ops)
      page += fmt::format("| `{}` | {} |\n", op.type, op.note);
  }
  page += fmt::format("\n## Startup programs\n\n`{}`\n", fmt::join(startup_op_types(), "`, `"));
  page += fmt::format(
      "\nAlso `c_broadcast`, barriers, the casts of AMP, and the `coalesce_tensor` of a recurrent "
      "layer.\n\n## Around collectives\n\n"
      "No collective takes a tensor that has the batch's rows.\n\n| Role | Ops |\n|---|---|\n"
      "| Newer names of collectives | `{}` |\n| Say which ranks share a ring | `{}` |\n"
      "| Left out, since waits are derived | `{}` |\n",
      fmt::join(renamed_op_types(), "`, `"), fmt::join(ring_setup_op_types(), "`, `"),
      fmt::join(ordering_op_types(), "`, `"));
  page += fmt::format(
      "\n## Parameter servers\n\n`{}`\n\nThe first three are lookups in a table that grows. The "
      "job's optimizer does the work of the rest.\n",
      fmt::join(server_op_types(), "`, `"));
  return page;
}

void refuse_unsupported_ops(const ops::SourceProgram& main, const ops::SourceProgram& startup) {
  Counts in_main;
  for (const ops::SourceOp& op : main.ops) {
    if (!is_supported(op)) ++in_main[op.type];
  }
  for (const std::string& type : main.nested_op_types) {
    if (!is_supported({.type = type})) ++in_main[type];
  }
  Counts in_startup;
  for (const ops::SourceOp& op : startup.ops) {
    // A recurrent layer only moves its weights into one buffer.
    if (op.type == "coalesce_tensor" && op.flag("copy_data") &&
        op.inputs_under("Input") == op.outputs_under("Output")) {
      continue;
    }
    if (std::ranges::count(startup_op_types(), op.type) == 0) ++in_startup[op.type];
  }
  if (in_main.empty() && in_startup.empty()) return;
  throw InputError(
      "{}{}`lockstep ops` lists the supported ones. Write the model with those, and export it "
      "again{}",
      Lines(listing(main.file, in_main)), Lines(listing(startup.file, in_startup)),
      in_startup.empty() ? ""
                         : ". For first values, set paddle.params in place of "
                           "paddle.startup_program");
}

}  // namespace lockstep
