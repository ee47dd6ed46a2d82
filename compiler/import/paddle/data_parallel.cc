#include "compiler/import/paddle/data_parallel.h"

#include <algorithm>
#include <set>
#include <string>

#include "compiler/import/paddle/dataflow.h"
#include "core/error.h"

namespace lockstep {
namespace {

using ops::SourceOp;
using ops::SourceProgram;

constexpr int64_t kMaxRanks = 1 << 20;

bool is_sum_over_ranks(const SourceOp& op) {
  return op.type == "c_allreduce_sum" ||
         (op.type == "all_reduce" && op.integer("reduce_type", 0) == 0);
}

bool only_orders_work(const SourceOp& op) {
  return op.type.starts_with("c_sync_") || op.type.starts_with("c_wait_") || op.type == "depend";
}

bool is_parameter_gradient(const SourceProgram& program, const std::string& name) {
  const ops::Variable* variable = program.find(differentiated_variable(name));
  return variable != nullptr && variable->persistable;
}

// Returns whether any gradient was summed.
bool strip_main(SourceProgram& main) {
  std::set<std::string> fused_gradients;
  bool summed = false;
  const auto is_gradient = [&](const std::string& name) {
    return fused_gradients.contains(name) || is_parameter_gradient(main, name);
  };
  std::vector<SourceOp> rest;
  for (SourceOp& op : main.ops) {
    if (op.type == "coalesce_tensor" && op.outputs.contains("Output") &&
        std::ranges::all_of(op.outputs.at("Output"), is_gradient)) {
      fused_gradients.insert(op.output("FusedOutput"));
    } else if (is_sum_over_ranks(op) && op.all_inputs() == op.all_outputs() &&
               std::ranges::all_of(op.all_inputs(), is_gradient)) {
      summed = true;
    } else if (!only_orders_work(op)) {
      rest.push_back(std::move(op));
    }
  }
  main.ops = std::move(rest);
  return summed;
}

}  // namespace

const std::vector<std::string_view>& data_parallel_op_types() {
  static const std::vector<std::string_view> types{
      "c_gen_nccl_id",      "c_gen_bkcl_id",   "gen_nccl_id", "gen_bkcl_id",
      "c_comm_init",        "c_broadcast",     "broadcast",   "c_allreduce_sum",
      "all_reduce",         "coalesce_tensor", "depend",      "c_sync_calc_stream",
      "c_sync_comm_stream", "c_wait_compute",  "c_wait_comm"};
  return types;
}

int strip_data_parallel(SourceProgram& main, SourceProgram& startup) {
  int64_t ranks = 0;
  for (const SourceOp& op : startup.ops) {
    if (op.type == "c_comm_init") ranks = std::max(ranks, op.integer("nranks", 0));
  }
  std::erase_if(startup.ops, [](const SourceOp& op) {
    return std::ranges::count(data_parallel_op_types(), op.type) > 0;
  });
  if (!strip_main(main)) return 1;
  if (ranks < 1 || ranks > kMaxRanks) {
    throw InputError(
        "{}: sums gradients over ranks, but no c_comm_init op says how many; set "
        "paddle.startup_program to the program that fleet made with it",
        main.file);
  }
  return static_cast<int>(ranks);
}

}  // namespace lockstep
