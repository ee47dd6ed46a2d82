#include "frontends/paddle/ops/scope.h"

#include <algorithm>

#include "base/error.h"
#include "core/graph.h"
#include "frontends/paddle/ops/limits.h"

namespace lockstep::ops {
namespace {

template <typename Named>
std::map<std::string, int> places_by_name(const std::vector<Named>& items) {
  std::map<std::string, int> places;
  for (size_t i = 0; i < items.size(); ++i) places[items[i].name] = static_cast<int>(i);
  return places;
}

}  // namespace

Scope::Scope(Graph& graph, const Environment& environment, bool training, int integer_bits)
    : graph_(graph),
      environment_(environment),
      training_(training),
      slots_(places_by_name(environment.slots)),
      dense_fields_(places_by_name(graph.schema().dense)),
      sparse_fields_(places_by_name(graph.schema().sparse)),
      uses_(environment.slots.size()),
      integers_(graph, integer_bits) {
  const std::vector<SparseField>& fields = graph.schema().sparse;
  for (int i = 0; i < std::ssize(fields); ++i) {
    if (fields[i].keyed && !fields[i].ragged) word_fields_.try_emplace(fields[i].name, i);
  }
}

const SourceOp* Scope::producer(const std::string& name) const {
  const auto found = producers_.find(name);
  return found == producers_.end() ? nullptr : found->second;
}

bool Scope::unreadable(const std::string& name) const {
  return written(name) && values_.at(name).as<Unreadable>() != nullptr;
}

bool Scope::has_value(const std::string& name) const {
  return values_.contains(name) || environment_.stored.contains(name);
}

const Value& Scope::read(const std::string& name) {
  if (const auto fused = fused_.find(name); fused != fused_.end()) {
    spend(std::ssize(fused->second));
    values_[name] = value_of(joined(fused->second));
  }
  auto found = values_.find(name);
  if (found == values_.end()) found = values_.emplace(name, first_value(name)).first;
  if (const auto* unreadable = found->second.as<Unreadable>()) {
    throw InputError("{} cannot be read: {}", name, unreadable->reason);
  }
  return found->second;
}

void Scope::write(const std::string& name, Value value, const SourceOp& producer) {
  if (environment_.stored.contains(name) && unreadable(name)) {
    throw InputError("an earlier op updates rows of {}, so no other may write it", quote(name));
  }
  spend(1);
  if (const auto fused = fused_.find(name); fused != fused_.end()) {
    split(tensor(value), fused->second, producer);
  }
  values_[name] = std::move(value);
  producers_[name] = &producer;
}

void Scope::spend(int64_t elements) {
  spent_ += elements;
  if (spent_ > kMaxSymbolicElements) {
    throw InputError(
        "the ops up to here handle over {} ids, integers and mask elements for a row, which is the "
        "limit",
        kMaxSymbolicElements);
  }
  if (graph_.size() > kMaxPrimitives) {
    throw InputError("the ops up to here come to over {} primitives, which is the limit",
                     kMaxPrimitives);
  }
}

void Scope::fuse(const std::string& name, std::vector<Member> members) {
  for (const Member& member : members) {
    if (member.name == name || fused_.contains(member.name)) {
      throw InputError("{} is a fused variable, so it cannot be part of another", member.name);
    }
  }
  if (has_value(name) && !fused_.contains(name)) throw InputError("{} is already in use", name);
  fused_[name] = std::move(members);
}

Tensor Scope::joined(const std::vector<Member>& members) {
  const auto flat = [&](const Member& member) { return reshape(tensor(read(member.name)), {-1}); };
  return concat(map_each(members, flat), 0);
}

void Scope::split(Tensor whole, const std::vector<Member>& members, const SourceOp& producer) {
  int64_t begin = 0;
  for (const Member& member : members) {
    const int64_t end = begin + element_count(member.dims);
    const Tensor piece = slice(reshape(whole, {-1}), 0, begin, end);
    write(member.name, value_of(reshape(piece, member.dims)), producer);
    begin = end;
  }
}

Value Scope::first_value(const std::string& name) {
  if (environment_.stored.contains(name)) return value_of(stored(name));
  const auto found = slots_.find(name);
  if (found == slots_.end()) {
    throw InputError(
        "{} has no value: no earlier op writes it, and it is neither persistable nor a used slot "
        "of the DataFeedDesc",
        name);
  }
  const InputSlot& slot = environment_.slots[found->second];
  TensorType type{DType::kF32, slot.row_dims, Extent::rows()};
  type.dims.insert(type.dims.begin(), graph_.row_capacity());
  if (slot.is_float) {
    const Tensor values = reshape(slot_values(found->second), type.dims);
    return value_of(slot.is_widened ? widened_input(values) : values);
  }
  Ids ids;
  for (int position = 0; position < element_count(slot.row_dims); ++position) {
    ids.columns.push_back({found->second, position});
  }
  return {ids, type};
}

Tensor Scope::stored(const std::string& name) {
  const auto found = environment_.stored.find(name);
  if (found == environment_.stored.end()) throw InputError("{} must be persistable", name);
  return state(graph_, found->second.spec);
}

Tensor Scope::tensor(const Value& value) {
  if (value.folded) {
    throw InputError(
        "an input has {} rows for each row of the batch, which only lookups and reshapes take; "
        "keep the batch as axis 0",
        value.type.dims[1]);
  }
  if (const auto* tensor = value.as<Tensor>()) return *tensor;
  if (const auto* ids = value.as<Ids>()) return reshape(rounded_values(*ids), value.type.dims);
  if (const auto* known = value.as<Integers>()) {
    return reshape(integer_values(*known), value.type.dims);
  }
  if (const auto* sequence = value.as<Sequence>()) {
    const Bag one_id = bag(sequence->ids, sequence->table, false);
    return reshape(look_up(*sequence, one_id), value.type.dims);
  }
  const auto* gradient = value.as<SparseGradient>();
  expect(gradient != nullptr, "read() refuses unreadable values");
  if (gradient->grows) {
    throw InputError(
        "it needs the whole gradient of a table that grows; leave that table out of decay and "
        "clipping, or make it a paddle.hashed_table");
  }
  return to_dense(gradient->rows);
}

const StoredVariable* Scope::variable_of(Tensor state) const {
  if (!graph_[state.id].is<primitive::State>()) return nullptr;
  return &environment_.stored.at(graph_.spec_of(state.id).name);
}

const Growth* Scope::growth_of(Tensor table) const {
  const StoredVariable* variable = variable_of(table);
  return variable != nullptr && variable->growth ? &*variable->growth : nullptr;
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

Bag Scope::bag(Ids::Column column, Tensor table, bool pooled) {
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
  return {.field = sparse_fields_.at(name), .position = column.position};
}

}  // namespace lockstep::ops
