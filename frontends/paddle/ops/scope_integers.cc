// How a Scope turns the input's integers, and known ones, into tensors.
#include <algorithm>

#include "compiler/emit.h"
#include "compiler/sequences.h"
#include "frontends/paddle/ops/op_def.h"
#include "frontends/paddle/ops/scope.h"

namespace lockstep::ops {
namespace {

constexpr double kWordSpan = 0x1p32;

bool is_changed(const Ids::Column& column) { return column.modulus != 0 || column.is_narrowed; }

// The columns side by side. `part` gives those of one slot from `first` up to the place `end`.
template <typename Part>
Tensor join_runs(Scope& scope, const Ids& ids, const Part& part) {
  Tensors runs;
  for (auto first = ids.columns.begin(); first != ids.columns.end();) {
    auto end = first + 1;
    Ids::Column next = *first;
    while (++next.position, end != ids.columns.end() && *end == next) ++end;
    scope.spend(1);
    runs.push_back(part(*first, next.position));
    first = end;
  }
  return concat(runs, 1);
}

}  // namespace

Tensor Scope::slot_values(int slot) {
  uses_[slot].as_values = true;
  return dense_input(graph_, dense_fields_.at(environment_.slots[slot].name));
}

bool Scope::has_words() const {
  return environment_.reads_whole_ids && integers_.bits() > kFloatBits;
}

Scope::Words Scope::slot_words(int slot, int begin, int end) {
  uses_[slot].as_values = uses_[slot].as_words = true;
  const BatchSchema& schema = graph_.schema();
  const int64_t rows = graph_.row_capacity();
  const Tensor all = emit(graph_, primitive::Input{primitive::Input::Section::kIdWords}, {},
                          {DType::kF64, {rows, schema.id_columns()}, Extent::rows()});
  const int64_t first = schema.sparse_column(word_fields_.at(environment_.slots[slot].name));
  const Tensor pairs =
      reshape(slice(all, 1, first + 2 * int64_t{begin}, first + 2 * int64_t{end}), {rows, -1, 2});
  const Tensor high = reshape(slice(pairs, 2, 1, 2), {rows, -1});
  // Paddle reads an id as a signed number.
  return {(high - (high > kWordSpan / 2 - 1) * kWordSpan) * kWordSpan,
          reshape(slice(pairs, 2, 0, 1), {rows, -1})};
}

Tensor Scope::widened_input(Tensor rounded) {
  const Tensor wide = cast(rounded, DType::kF64);
  integers_.require_below(rounded, kFloatBits, wide,
                          "Only integer slots of data.multislot or data.slot_value are read with "
                          "more bits than FP32 has; give the input as one");
  return wide;
}

Tensor Scope::exact_column_values(const Ids::Column& first, int end) {
  Tensor x;
  if (has_words()) {
    const Words words = slot_words(first.slot, first.position, end);
    x = cast(integer_map(ScalarOp::kAdd, {words.high, words.low}), DType::kF64);
  } else {
    x = widened_input(slice(slot_values(first.slot), 1, first.position, end));
  }
  if (first.modulus != 0) {
    x = remainder(x, constant(graph_, static_cast<double>(first.modulus), {DType::kF64}));
  }
  if (first.is_narrowed) x = narrowed(x);
  return x;
}

Tensor Scope::narrowed(Tensor x) {
  // A copy, so that the check holds only where the result is used.
  const Tensor whole = integers_.in_64_bits(x);
  const Tensor copy = whole ? integer_map(ScalarOp::kCopy, {whole}) : map(ScalarOp::kCopy, {x});
  integers_.require_below(x, kInt32Bits, copy);
  return whole ? cast(copy, DType::kF64) : copy;
}

Tensor Scope::whole_quotient(Tensor x, Tensor divisor) {
  const Tensor a = integers_.in_64_bits(x);
  const Tensor b = integers_.in_64_bits(divisor);
  if (!a || !b) return {};
  const Tensor quotient = integer_map(ScalarOp::kDiv, {a, b});
  if (const Node& known = node_of(divisor);
      !known.is<primitive::Constant>() || known.as<primitive::Constant>()->value == 0) {
    integers_.require_below(1 / divisor, kDoubleBits, quotient);
  }
  return quotient;
}

Tensor Scope::quotient(Tensor x, Tensor divisor) {
  const Tensor whole = whole_quotient(x, divisor);
  return whole ? cast(whole, DType::kF64) : truncated(x / divisor);
}

Tensor Scope::remainder(Tensor x, Tensor divisor) {
  if (const Tensor quotient = whole_quotient(x, divisor)) {
    // It has the divisor's sign, as in Python.
    const Tensor rest = x - cast(quotient, DType::kF64) * divisor;
    const Tensor differs = select(divisor < 0, rest > 0, rest < 0);
    return cast(integers_.in_64_bits(rest + differs * divisor), DType::kF64);
  }
  const Tensor whole = map(ScalarOp::kFloor, {x / divisor}) * divisor;
  const Tensor rest = x - whole;
  for (const Tensor part : {x, whole}) integers_.require_below(part, kDoubleBits, rest);
  return rest;
}

Tensor Scope::rounded_values(const Ids& ids) {
  return join_runs(*this, ids, [this](const Ids::Column& first, int end) {
    return is_changed(first) ? cast(exact_column_values(first, end), DType::kF32)
                             : slice(slot_values(first.slot), 1, first.position, end);
  });
}

Tensor Scope::exact(const Value& value) {
  const auto* ids = value.as<Ids>();
  if (ids == nullptr || value.rows_axis > 0) return cast(tensor(value), DType::kF64);
  const auto part = [this](const Ids::Column& first, int end) {
    return exact_column_values(first, end);
  };
  return regroup(join_runs(*this, *ids, part), value.type.dims, value.type.extent);
}

Tensor Scope::integer_values(const Integers& integers) {
  Tensors elements;
  for (const int64_t value : integers.values) {
    const int64_t repeats = Integers::repeats_in(value);
    Tensor element = repeats > 0 ? cast(global_rows(graph_), DType::kF64)
                                 : constant(graph_, static_cast<double>(value), {DType::kF64});
    if (repeats > 1) element = element * static_cast<double>(repeats);
    elements.push_back(reshape(element, {1}));
  }
  return concat(elements, 0);
}

}  // namespace lockstep::ops
