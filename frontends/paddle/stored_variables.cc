#include "frontends/paddle/stored_variables.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "core/table_work.h"
#include "frontends/paddle/dataflow.h"
#include "frontends/paddle/ops/op_def.h"
#include "frontends/paddle/tensor_file.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

// That of Paddle's servers, by default.
constexpr double kServedRange = 1e-4;

TensorType stored_type(const SourceProgram& program, const ops::Variable& variable) {
  try {
    // Lockstep saves states of its own under these.
    if (variable.name.starts_with("lockstep/") || variable.name.starts_with("optimizer/") ||
        variable.name == "__metadata__" || variable.name.empty()) {
      throw InputError("that name is reserved; rename it");
    }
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
    const auto declare = [&](const std::string& name) {
      if (!is_stored(main, name) || stored.used.contains(name)) return false;
      const ops::Variable& variable = *main.find(name);
      StateSpec& spec = stored.used[name].spec;
      spec.name = name;
      spec.type = stored_type(main, variable);
      if (!variable.is_parameter && !model_variables.contains(name)) {
        spec.role = op.role == ops::OpRole::kForward ? StateRole::kMetric : StateRole::kOptimizer;
      }
      return true;
    };
    for (const std::string& name : op.all_inputs()) {
      if (declare(name)) stored.uninitialized.insert(name);
    }
    for (const std::string& name : op.all_outputs()) declare(name);
  }
}

// Optimizer ops, by their parameter.
using Updates = std::multimap<std::string, const SourceOp*>;

// Gives a table, and its optimizer's state, other dims.
void resize_table(const std::string& table, const Dims& dims, const Updates& updates,
                  StoredVariables& stored) {
  try {
    ops::check_dims(dims);
  } catch (const InputError& error) {
    throw InputError("the table {}: {}", quote(table), error.what());
  }
  const Dims declared = std::exchange(stored.used.at(table).spec.type.dims, dims);
  for (auto [update, end] = updates.equal_range(table); update != end; ++update) {
    for (const std::string& name : update->second->all_inputs()) {
      const auto slot = stored.used.find(name);
      if (slot == stored.used.end() || slot->second.spec.type.dims != declared) continue;
      slot->second.spec.type.dims = dims;
      slot->second.growth = stored.used.at(table).growth;
    }
  }
}

// A trainer's startup program may leave these to the server.
void give_servers_first_values(const std::string& table, StoredVariables& stored) {
  stored.used.at(table).spec.initializer = {Initializer::Kind::kUniform, -kServedRange,
                                            kServedRange};
  stored.uninitialized.erase(table);
}

void hash_table(const Paddle::HashedTable& table, const Updates& updates, StoredVariables& stored) {
  if (table.rows() < 1 || table.rows() > kMaxTableRows) {
    throw InputError("paddle.hashed_table: rows is {} for {}, but must be from 1 to {}",
                     table.rows(), quote(table.name()), kMaxTableRows);
  }
  ops::StoredVariable& variable = stored.used.at(table.name());
  variable.hashed = true;
  resize_table(table.name(), {table.rows(), variable.spec.type.dims[1]}, updates, stored);
  give_servers_first_values(table.name(), stored);
}

void grow_table(const std::string& table, const ops::Growth& growth, const Updates& updates,
                StoredVariables& stored) {
  ops::StoredVariable& variable = stored.used.at(table);
  variable.growth = growth;
  variable.spec.counted_columns = growth.counts ? ops::kCounterColumns : 0;
  resize_table(table, {1, variable.spec.type.dims[1] + growth.hidden_columns()}, updates, stored);
  give_servers_first_values(table, stored);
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
  if (type.dtype == DType::kF64) return {type, bytes_as<double>(values)};
  if (!std::ranges::all_of(values, [](double value) { return std::abs(value) < 0x1p63; })) {
    throw InputError("it lists a value that is no 64-bit integer");
  }
  return {type, bytes_as<int64_t>(values)};
}

// A graph's constants are single numbers, so a long list of them is held as a state.
void store_long_lists(const SourceProgram& main, StoredVariables& stored) {
  for (const SourceOp& op : main.ops) {
    const ops::Variable* declared = main.find(op.output("Out"));
    const std::string name = ops::stored_values_of(op);
    if (name.empty() || declared == nullptr) continue;
    naming_op(main, op, [&] {
      if (stored.used.contains(name)) throw InputError("{} is already in use", quote(name));
      StateSpec& spec = stored.used[name].spec;
      spec.name = name;
      spec.type = stored_type(main, *declared);
      stored.listed[name] = listed_tensor(op, spec.type);
    });
  }
}

void run_startup(const SourceProgram& startup, StoredVariables& stored) {
  for (const SourceOp& op : startup.ops) {
    const std::string name = op.output("Out");
    const auto found = stored.used.find(name);
    if (found == stored.used.end()) continue;
    naming_op(startup, op, [&] {
      stored.listed.erase(name);
      if (op.type == "assign_value") {
        stored.listed[name] = listed_tensor(op, found->second.spec.type);
      } else {
        found->second.spec.initializer = initializer_of(op);
      }
    });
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
                                 const std::set<std::string>& model_variables,
                                 const std::map<std::string, ops::Growth>& growing) {
  StoredVariables stored;
  declare_used(main, model_variables, stored);
  Updates updates;
  for (const SourceOp& op : main.ops) updates.emplace(op.input("Param"), &op);
  for (const Paddle::HashedTable& table : options.hashed_table())
    hash_table(table, updates, stored);
  for (const auto& [name, growth] : growing) grow_table(name, growth, updates, stored);
  run_startup(startup, stored);
  store_long_lists(main, stored);
  return stored;
}

}  // namespace lockstep
