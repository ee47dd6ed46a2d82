// Ops that take parts of an axis, at places that are known before the step runs.
#include <algorithm>

#include "base/error.h"
#include "compiler/nn/row_layers.h"
#include "core/graph.h"
#include "frontends/paddle/ops/layout.h"

namespace lockstep::ops {
namespace {

// Python's x[begin:end:step] along an axis that does not follow the batch.
Value python_slice(const Op& op, const Value& x, int64_t axis, int64_t begin, int64_t end,
                   int64_t step) {
  const int64_t size = fixed_size(x, axis);
  const int64_t shift = step < 0 ? 1 : 0;
  const auto place = [&](int64_t named) {
    if (Integers::repeats_in(named) > 0) throw InputError("a bound is the number of rows");
    return std::clamp<int64_t>(named < 0 ? named + size : named, -shift, size - shift);
  };
  const int64_t span = step < 0 ? place(begin) - place(end) : place(end) - place(begin);
  if (span <= 0) {
    throw InputError("axis {} of {} has no slice {}:{}", axis, to_string(x.type), begin, end);
  }
  return sliced(op, x, axis, place(begin), ceil_div(span, std::abs(step)), step);
}

Value slice_of_rows(const Op& op, const Value& x, int64_t begin, int64_t end) {
  const int64_t lane_rows = op.scope().environment().lane_rows;
  const int64_t repeats = repeats_of(op.graph(), x.type);
  const int64_t full = (lane_rows > 0 ? lane_rows : op.graph().row_capacity()) * repeats;
  if (end == Integers::rows_times(repeats)) end = full;
  if (const auto* stacked = x.as<Stacked>()) {
    const int64_t others = stacked->parts[1].type.dims[0];
    if (begin == 0 && end == -others) return stacked->parts[0];
    if (begin == -others && end >= full + others) return stacked->parts[1];
  }
  require_whole(x);
  if (begin == 0 && end >= full) return x;
  if (begin < 0 || end <= begin || begin >= full || lane_rows == 0 || repeats > 1 ||
      x.rows_axis > 0) {
    throw InputError("it takes some of the batch's rows, whose number varies by step and rank");
  }
  return some_rows(op, x, begin, std::min(end, full));
}

void slice_by_steps(Op& op, const Dims& steps) {
  Value x = op.value("Input");
  const Dims axes = op.integers("axes");
  const Dims starts = op.list("StartsTensor", "StartsTensorList", "starts");
  Dims ends = op.list("EndsTensor", "EndsTensorList", "ends");
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size()) {
    throw InputError("axes, starts and ends differ in length");
  }
  const Dims dropped = op.integers("decrease_axis");
  std::optional<size_t> of_rows;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (steps[i] == 0 || Integers::repeats_in(steps[i]) > 0) throw InputError("a stride is 0");
    // x[i] ends at i + 1, which is 0 for the last element.
    if (starts[i] == -1 && ends[i] == 0 && steps[i] == 1) ends[i] = INT32_MAX;
    if (x.type.batched() && stored_axis(x, axes[i]) == 0 && steps[i] == 1 &&
        std::ranges::count(dropped, axes[i]) == 0) {
      of_rows = i;
    } else {
      x = python_slice(op, x, axes[i], starts[i], ends[i], steps[i]);
    }
  }
  x = squeezed(op, x, dropped);
  op.set("Out", of_rows ? slice_of_rows(op, x, starts[*of_rows], ends[*of_rows]) : x);
}

void lower_slice(Op& op) { slice_by_steps(op, Dims(op.integers("axes").size(), 1)); }

void lower_strided_slice(Op& op) {
  slice_by_steps(op, op.list("StridesTensor", "StridesTensorList", "strides"));
}

void require_outputs(const Op& op, std::string_view parameter, int64_t parts) {
  if (const auto outputs = std::ssize(op.outputs_under(parameter)); parts != outputs)
    throw InputError("it makes {} parts, but has {} outputs", parts, outputs);
}

void lower_split(Op& op) {
  op.refuse_inputs({"AxisTensor", "SectionsTensorList"});
  const Value x = op.value("X");
  const int64_t axis = op.integer("axis", 0);
  const int64_t size = fixed_size(x, axis);
  Dims sections = op.integers("sections");
  const int64_t count = op.integer("num", 0);
  require_outputs(op, "Out", count > 0 ? count : std::ssize(sections));
  if (count > 0) {
    if (size % count != 0) throw InputError("{} does not split into {} parts", size, count);
    sections.assign(count, size / count);
  }
  int64_t rest = size;
  for (const int64_t section : sections) rest -= std::clamp<int64_t>(section, 0, size);
  int64_t begin = 0;
  for (size_t i = 0; i < sections.size(); ++i) {
    const int64_t length = sections[i] == -1 ? rest : sections[i];
    op.set("Out", sliced(op, x, axis, begin, length), i);
    begin += length;
  }
}

void lower_unstack(Op& op) {
  const std::string_view parameter = op.type == "unstack" ? "Y" : "Out";
  const Value x = op.value("X");
  const int64_t axis = op.integer("axis", 0);
  require_outputs(op, parameter, fixed_size(x, axis));
  for (int64_t place = 0; place < fixed_size(x, axis); ++place)
    op.set(parameter, squeezed(op, sliced(op, x, axis, place, 1), {axis}), place);
}

void lower_flip(Op& op) {
  Value x = op.value("X");
  for (const int64_t axis : op.integers("axis"))
    x = sliced(op, x, axis, fixed_size(x, axis) - 1, fixed_size(x, axis), -1);
  op.set("Out", x);
}

}  // namespace

int64_t fixed_size(const Value& x, int64_t axis) {
  require_whole(x);
  const int at = stored_axis(x, axis);
  if (at == 0 && x.type.batched()) {
    throw InputError("it works along the batch's rows, whose number varies by step and rank");
  }
  return x.type.dims[at];
}

Value sliced(const Op& op, const Value& x, int64_t axis, int64_t first, int64_t count,
             int64_t step) {
  const int64_t size = fixed_size(x, axis);
  const int64_t last = first + (count - 1) * step;
  if (count < 1 || std::min(first, last) < 0 || std::max(first, last) >= size) {
    throw InputError("axis {} of {} has no slice {}:{}", axis, to_string(x.type), first, last + 1);
  }
  const bool is_symbolic = x.as<Ids>() != nullptr || x.as<Integers>() != nullptr;
  if (!is_symbolic && (step == 1 || count == 1)) {
    const Tensor part = slice(op.moved(rows_first(x)), stored_axis(x, axis), first, first + count);
    return with_rows_on(value_of(part), x.rows_axis);
  }
  if (!is_symbolic && step > 0) {
    return value_of(slice(op.array(x), static_cast<int>(axis), first, last + 1, step), x.rows_axis);
  }
  op.scope().spend(count);
  Dims places(count);
  for (int64_t i = 0; i < count; ++i) places[i] = first + i * step;
  return picked(op, x, axis, places);
}

Value picked(const Op& op, const Value& x, int64_t axis, const Dims& places) {
  const int64_t size = fixed_size(x, axis);
  for (const int64_t place : places) {
    if (place < 0 || place >= size)
      throw InputError("axis {} of {} has no place {}", axis, to_string(x.type), place);
  }
  const int at = stored_axis(x, axis);
  const int64_t inner = contiguous_strides(x.type.dims)[at];
  Value result = x;
  result.type.dims[at] = std::ssize(places);
  const auto pick = [&](auto all) {
    op.scope().spend(std::ssize(all) / size * std::ssize(places));
    decltype(all) some;
    for (auto stretch = all.begin(); stretch != all.end(); stretch += size * inner) {
      for (const int64_t place : places)
        std::copy_n(stretch + place * inner, inner, std::back_inserter(some));
    }
    return some;
  };
  if (const auto* ids = x.as<Ids>()) {
    result.content = Ids{pick(ids->columns)};
  } else if (const auto* known = x.as<Integers>()) {
    result.content = Integers{pick(known->values)};
  } else {
    result = value_of(take(op.array(x), static_cast<int>(axis), places), x.rows_axis);
  }
  return result;
}

OpFamily slice_ops() {
  return {
      "Slices",
      {{"slice", lower_slice, "For a slice of the rows, see [parts of a batch](paddle.md#shapes)"},
       {"strided_slice", lower_strided_slice},
       {"split", lower_split},
       {"unstack", lower_unstack},
       {"unbind", lower_unstack},
       {"flip", lower_flip}}};
}

}  // namespace lockstep::ops
