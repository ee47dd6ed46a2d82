#include "frontends/paddle/ops/scope.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/sequences.h"
#include "core/graph.h"
#include "frontends/paddle/ops/limits.h"
#include "frontends/paddle/ops/rows.h"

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
      uses_(environment.slots.size()),
      integers_(graph, integer_bits) {
  const std::vector<SparseField>& fields = graph.schema().sparse;
  for (int i = 0; i < std::ssize(fields); ++i) {
    if (fields[i].is_group) continue;
    sparse_fields_[fields[i].name].push_back(i);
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
  require_whole(value);
  if (value.rows_axis > 0) {
    throw InputError("an input has the batch's rows on axis {}; transpose them to axis 0",
                     value.rows_axis);
  }
  if (const auto* tensor = value.as<Tensor>()) return *tensor;
  if (const auto* ids = value.as<Ids>()) {
    return regroup(rounded_values(*ids), value.type.dims, value.type.extent);
  }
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

Tensor Scope::held(const Value& value) {
  return value.as<Ids>() != nullptr && !value.selection ? exact(value) : tensor(value);
}

}  // namespace lockstep::ops
