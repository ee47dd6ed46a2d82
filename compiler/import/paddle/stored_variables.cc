#include "compiler/import/paddle/stored_variables.h"

#include <algorithm>
#include <cstring>

#include "compiler/import/paddle/dataflow.h"
#include "compiler/import/paddle/tensor_file.h"
#include "compiler/ops/op_def.h"
#include "core/error.h"
#include "core/suggest.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

using ops::SourceOp;
using ops::SourceProgram;

TensorType stored_type(const SourceProgram& program, const ops::Variable& variable) {
  try {
    if (variable.type == ops::ElementType::kOther) {
      throw InputError("its dtype is not supported; export the program in float32");
    }
    ops::check_dims(variable.dims);
  } catch (const InputError& error) {
    throw InputError("{}: variable {}: {}", program.file, quote(variable.name), error.what());
  }
  return {stored_dtype(variable.type), variable.dims};
}

void declare_used(const SourceProgram& main, const std::set<std::string>& model_variables,
                  StoredVariables& stored) {
  for (const SourceOp& op : main.ops) {
    std::vector<std::string> names = op.all_inputs();
    for (std::string& name : op.all_outputs()) names.push_back(std::move(name));
    for (const std::string& name : names) {
      const ops::Variable* variable = main.find(name);
      if (variable == nullptr || !variable->persistable || !variable->is_tensor ||
          !differentiated_variable(name).empty() || stored.used.contains(name)) {
        continue;
      }
      StateSpec spec;
      spec.name = name;
      spec.type = stored_type(main, *variable);
      if (!variable->is_parameter && !model_variables.contains(name)) {
        spec.role = op.role == ops::OpRole::kForward ? StateRole::kMetric : StateRole::kOptimizer;
      }
      stored.used[name].spec = spec;
      if (std::ranges::count(op.all_inputs(), name) > 0) stored.uninitialized.insert(name);
    }
  }
}

// Gives a table, and its optimizer's state, the rows that the job asks for.
void hash_table(const Paddle::HashedTable& table, const SourceProgram& main,
                StoredVariables& stored) {
  std::vector<std::string> tables;
  for (const SourceOp& op : main.ops) {
    if (op.type.starts_with("lookup_table")) tables.push_back(op.input("W"));
  }
  const auto found = stored.used.find(table.name());
  if (std::ranges::count(tables, table.name()) == 0 || found == stored.used.end() ||
      found->second.spec.type.rank() != 2) {
    const std::set<std::string> distinct(tables.begin(), tables.end());
    throw InputError("paddle.hashed_table: {} has no table {}. {}", main.file, quote(table.name()),
                     suggest(table.name(), {distinct.begin(), distinct.end()}));
  }
  constexpr int64_t kMaxRows = 0xFFFFFFFE;
  if (table.rows() < 1 || table.rows() > kMaxRows) {
    throw InputError("paddle.hashed_table: rows is {} for {}, but must be from 1 to {}",
                     table.rows(), quote(table.name()), kMaxRows);
  }
  found->second.hashed = true;
  const Dims declared = found->second.spec.type.dims;
  found->second.spec.type.dims[0] = table.rows();
  for (const SourceOp& op : main.ops) {
    if (op.input("Param") != table.name()) continue;
    for (const std::string& name : op.all_inputs()) {
      const auto slot = stored.used.find(name);
      if (slot != stored.used.end() && slot->second.spec.type.dims == declared) {
        slot->second.spec.type.dims[0] = table.rows();
      }
    }
  }
}

Initializer initializer_of(const SourceOp& op) {
  using Kind = Initializer::Kind;
  if (!op.inputs.empty()) throw InputError("a startup op must have no inputs");
  if (op.type == "fill_constant") return {Kind::kConstant, ops::fill_value(op)};
  if (op.type == "uniform_random") {
    if (op.integer("diag_num", 0) != 0) throw InputError("diag_num is not supported");
    return {Kind::kUniform, op.number("min", -1), op.number("max", 1)};
  }
  if (op.number("a", -2) != -2 || op.number("b", 2) != 2) {
    throw InputError("only the bounds -2 and 2 are supported");
  }
  return {op.type == "gaussian_random" ? Kind::kNormal : Kind::kTruncatedNormal,
          op.number("mean", 0), op.number("std", 1)};
}

template <typename T>
std::vector<std::byte> bytes_as(const std::vector<double>& values) {
  const std::vector<T> converted(values.begin(), values.end());
  std::vector<std::byte> bytes(converted.size() * sizeof(T));
  std::memcpy(bytes.data(), converted.data(), bytes.size());
  return bytes;
}

HostTensor listed_tensor(const SourceOp& op, const TensorType& type) {
  const std::vector<double> values = ops::listed_values(op);
  if (std::ssize(values) != type.elements()) {
    throw InputError("it lists {} values for {}", values.size(), to_string(type));
  }
  if (type.dtype == DType::kF32) return {type, bytes_as<float>(values)};
  return {type, type.dtype == DType::kF64 ? bytes_as<double>(values) : bytes_as<int64_t>(values)};
}

void run_startup(const SourceProgram& startup, StoredVariables& stored) {
  for (const SourceOp& op : startup.ops) {
    const std::string name = op.output("Out");
    const auto found = stored.used.find(name);
    if (found == stored.used.end()) continue;
    try {
      stored.listed.erase(name);
      if (op.type == "assign_value") {
        stored.listed[name] = listed_tensor(op, found->second.spec.type);
      } else {
        found->second.spec.initializer = initializer_of(op);
      }
    } catch (const InputError& error) {
      throw InputError("{}: {}", describe(startup, op), error.what());
    }
    stored.uninitialized.erase(name);
  }
}

}  // namespace

const std::vector<std::string_view>& startup_op_types() {
  static const std::vector<std::string_view> types{"fill_constant", "uniform_random",
                                                   "gaussian_random", "truncated_gaussian_random",
                                                   "assign_value"};
  return types;
}

StoredVariables stored_variables(const Paddle& options, const SourceProgram& main,
                                 const SourceProgram& startup,
                                 const std::set<std::string>& model_variables) {
  StoredVariables stored;
  declare_used(main, model_variables, stored);
  for (const Paddle::HashedTable& table : options.hashed_table()) hash_table(table, main, stored);
  run_startup(startup, stored);
  return stored;
}

}  // namespace lockstep
