// How a Scope looks ids up. Ids stay in the batch, so each must be traced back to a slot.
#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "compiler/emit.h"
#include "compiler/passes/analysis.h"
#include "frontends/paddle/ops/limits.h"
#include "frontends/paddle/ops/op_def.h"

namespace lockstep::ops {
namespace {

using namespace primitive;

// Ids that are floats of the batch, after some arithmetic and without their fractions.
struct FloatIds {
  // Of the batch's float matrix.
  Dims columns;
  std::vector<IdStep> steps;
};

// The x of truncated(x), or a null tensor.
Tensor before_truncation(Tensor y) {
  const auto is = [](Tensor x, ScalarOp op) {
    return node_of(x).is<Map>() && node_of(x).as<Map>()->op == op;
  };
  if (!is(y, ScalarOp::kSelect) || !is(input_of(y, 2), ScalarOp::kFloor)) return {};
  const Tensor x = input_of(input_of(y, 2), 0);
  // A graph holds equal nodes only once.
  return truncated(x).id == y.id ? x : Tensor{};
}

// Empty unless `y` is x * c or x + c in f32, for one constant c.
std::optional<IdStep> step_of(Tensor y) {
  const auto* op = node_of(y).as<Map>();
  if (op == nullptr || y.type().dtype != DType::kF32 ||
      (op->op != ScalarOp::kMul && op->op != ScalarOp::kAdd)) {
    return std::nullopt;
  }
  Tensor other = input_of(y, 1);
  while (only_moves(node_of(other))) other = input_of(other, 0);
  const auto* number = node_of(other).as<Constant>();
  if (number == nullptr) return std::nullopt;
  const auto value = static_cast<float>(number->value);
  return op->op == ScalarOp::kMul ? IdStep{.factor = value} : IdStep{.addend = value};
}

std::optional<FloatIds> trace_to_floats(Scope& scope, const Value& ids) {
  if (ids.as<Tensor>() == nullptr || !ids.type.batched()) return std::nullopt;
  Tensor x = *ids.as<Tensor>();
  const int64_t count = x.type().elements() / scope.graph().row_capacity();
  if (count > kMaxArguments) return std::nullopt;
  FloatIds found{Dims(count)};
  std::iota(found.columns.begin(), found.columns.end(), 0);
  bool is_whole = true;
  for (; !node_of(x).is<Input>(); scope.spend(count)) {
    const Node& node = node_of(x);
    if (const Tensor source = is_whole ? before_truncation(x) : Tensor{}) {
      is_whole = false;
      x = source;
      continue;
    }
    const std::optional<IdStep> step = is_whole ? std::nullopt : step_of(x);
    if (step) {
      found.steps.insert(found.steps.begin(), *step);
    } else if (only_moves(node)) {
      for (int64_t& column : found.columns) column = place_in_input(x, column);
    } else if (!is_cast(node) && !node.is<CustomGradient>()) {
      return std::nullopt;
    }
    x = input_of(x, 0);
  }
  const bool is_dense = node_of(x).as<Input>()->section == Input::Section::kDense;
  return is_dense && !is_whole ? std::optional(found) : std::nullopt;
}

}  // namespace

const StoredVariable* Scope::variable_of(Tensor state) const {
  if (!graph_[state.id].is<State>()) return nullptr;
  return &environment_.stored.at(graph_.spec_of(state.id).name);
}

const Growth* Scope::growth_of(Tensor table) const {
  const StoredVariable* variable = variable_of(table);
  return variable != nullptr && variable->growth ? &*variable->growth : nullptr;
}

bool Scope::is_plain(Tensor table) const {
  const StoredVariable* variable = variable_of(table);
  return variable == nullptr || (!variable->hashed && !variable->growth);
}

bool Scope::can_look_up(Tensor table, const Value& ids) {
  if (!node_of(table).is<State, Communicate>() || table.rank() != 2 ||
      table.type().dtype != DType::kF32) {
    return false;
  }
  return ids.as<Ids>() != nullptr || (is_plain(table) && trace_to_floats(*this, ids));
}

Tensor Scope::look_up_each(Tensor table, const Value& ids, const LookupOptions& options) {
  std::vector<Bag> bags;
  if (const std::optional<FloatIds> floats = trace_to_floats(*this, ids)) {
    const std::vector<DenseField>& fields = graph_.schema().dense;
    for (int64_t column : floats->columns) {
      auto field = fields.begin();
      while (column >= field->width) column -= field++->width;
      const Ids::Column id{slots_.at(field->name), static_cast<int>(column)};
      bags.push_back(bag(id, table, false, floats->steps));
    }
    return look_up(table, bags, options);
  }
  const std::vector<Ids::Column>& columns = ids.as<Ids>()->columns;
  if (std::ssize(columns) > kMaxArguments) {
    throw InputError("it looks up {} ids a row, and the limit is {}", columns.size(),
                     kMaxArguments);
  }
  for (const Ids::Column& id : columns) bags.push_back(bag(id, table, false));
  return look_up(table, bags, options);
}

Bag Scope::bag_in_schema(const std::string& slot, int position, int64_t rows,
                         const IdSteps& steps) {
  const std::vector<SparseField>& fields = graph_.schema().sparse;
  const std::vector<int>& own = sparse_fields_.at(slot);
  // The last field of a whole slot is the one for tables.
  if (fields[own.back()].terms.empty()) return {own.back(), position};
  for (const int index : own) {
    const SparseField& field = fields[index];
    if (field.from_floats != steps || (field.strict && field.rows > rows)) continue;
    const auto term = std::ranges::lower_bound(field.terms, position, {}, &IdTerm::position);
    if (term != field.terms.end() && term->position == position)
      return {index, static_cast<int>(term - field.terms.begin())};
  }
  throw_bug("the trial found every id that a step looks up");
}

Tensor Scope::look_up(Tensor table, const std::vector<Bag>& bags, const LookupOptions& options) {
  const Tensor rows = lookup(table, bags, options);
  const Growth* growth = growth_of(table);
  if (growth == nullptr || growth->hidden_columns() == 0) return rows;
  const Tensor by_bag = reshape(rows, {rows.dim(0), std::ssize(bags), -1});
  Tensor seen = slice(by_bag, 2, kCounterColumns, by_bag.dim(2));
  if (training_) {
    const TensorType column{DType::kF32, {rows.dim(0), std::ssize(bags), 1}, Extent::rows()};
    // The backward pass reads these, so they may be computed after the lookup.
    const auto count = [this, column](const std::string& name) {
      return broadcast(reshape(tensor(read(name)), {-1, 1, 1}), column);
    };
    seen = with_gradient(seen, {by_bag}, [=](Tensor g) {
      return Tensors{concat({count(growth->shows), count(growth->clicks), g}, 2)};
    });
  }
  return reshape(seen, {rows.dim(0), -1});
}

Tensor Scope::look_up(const Sequence& sequence, const Bag& bag) {
  const Tensor rows = look_up(sequence.table, {bag}, sequence.options);
  return sequence.passes_gradient ? rows : stop_gradient(rows);
}

Bag Scope::bag(Ids::Column column, Tensor table, bool pooled, const IdSteps& steps) {
  const int64_t rows = table.dim(0);
  const bool hashed = variable_of(table) != nullptr && variable_of(table)->hashed;
  const bool keyed = growth_of(table) != nullptr;
  const std::string& name = environment_.slots[column.slot].name;
  SlotUse& use = uses_[column.slot];
  if (use.table_rows != 0 && use.keyed != keyed) {
    throw InputError(
        "slot {} indexes a table that grows and one that does not; name both in "
        "paddle.growing_table",
        name);
  }
  if (use.table_rows != 0 && (use.hashed != hashed || (hashed && use.table_rows != rows))) {
    throw InputError("slot {} indexes several tables; hash all of them to the same rows, or none",
                     name);
  }
  if (use.table_rows != 0 && use.modulus != column.modulus) {
    throw InputError("slot {} is looked up by several remainders; give each a slot of its own",
                     name);
  }
  if (column.modulus != 0 && (keyed || hashed || column.modulus > rows)) {
    throw InputError(
        "slot {} is looked up modulo {}, so its table must be fixed, with that many rows", name,
        column.modulus);
  }
  use.modulus = column.modulus;
  use.table_rows = use.table_rows == 0 ? rows : std::min(use.table_rows, rows);
  use.hashed = hashed;
  use.keyed = keyed;
  use.unpooled |= !pooled;
  int64_t& limit = use.limits[steps].try_emplace(column.position, rows).first->second;
  limit = std::min(limit, rows);
  return bag_in_schema(name, column.position, rows, steps);
}

}  // namespace lockstep::ops
