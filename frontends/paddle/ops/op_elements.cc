// How an elementwise op sees its operands: as whole tensors that have the rows on axis 0.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "core/graph.h"
#include "frontends/paddle/ops/op_def.h"

namespace lockstep::ops {
namespace {

constexpr std::array<std::string_view, 6> kOperands{"X",     "Y",      "Condition",
                                                    "Label", "Labels", "Predicted"};

// With `rank` axes, of which the program's `rows_axis` comes first.
Value turned(const Op& op, const Value& x, int rank, int rows_axis) {
  if (x.type.batched() && x.rows_axis + rank - x.type.rank() != rows_axis) {
    throw InputError("its inputs have the batch's rows on different axes");
  }
  if (x.type.batched() && x.type.rank() == rank) return rows_first(x);
  if (x.type.rank() == 0) return x;
  const Tensor stored = op.scope().held(rows_first(x));
  Dims dims = stored.dims();
  dims.insert(dims.begin() + (x.type.batched() ? 1 : 0), rank - x.type.rank(), 1);
  if (x.type.batched()) return value_of(reshape(stored, dims));
  const Tensor all = reshape(stored, dims);
  std::vector<int> order = all_axes(all);
  std::rotate(order.begin(), order.begin() + rows_axis, order.begin() + rows_axis + 1);
  return value_of(transpose(all, order));
}

// Zeros stand for the elements that are left out, so that no gradient comes back from those.
Value unselected(Value x, const Selection& selection) {
  if (!x.type.batched() && (selection.rows > 0 || x.type.elements() == 1)) return x;
  if (!x.selection || x.selection->mask.id != selection.mask.id) {
    throw InputError("its inputs hold different parts of the batch");
  }
  return value_of(selection.of(*x.as<Tensor>()));
}

}  // namespace

void Op::line_up_operands() {
  int rank = 0;
  std::optional<Value> model;
  for (const std::string_view parameter : kOperands) {
    for (const std::string& name : inputs_under(parameter)) {
      const Value& x = lined_up_.insert_or_assign(name, scope_.read(name)).first->second;
      rank = std::max(rank, x.type.rank());
      if (x.selection) selection_ = x.selection;
      if (x.type.batched() && (!model || x.rows_axis > model->rows_axis))
        model = Value{.type = x.type, .rows_axis = x.rows_axis};
    }
  }
  if (!model) return;
  if (model->rows_axis > 0) rows_axis_ = model->rows_axis + rank - model->type.rank();
  const int64_t full_rows = selection_
                                ? selection_->rows
                                : scope_.environment().lane_rows * repeats_of(graph(), model->type);
  for (auto& [name, x] : lined_up_) {
    if (rows_axis_ > 0) x = turned(*this, x, rank, rows_axis_);
    const auto* tensor = x.as<Tensor>();
    if (tensor != nullptr && !x.type.batched() && x.type.rank() == model->type.rank())
      x = value_of(one_of_equal_rows(*tensor, full_rows));
    if (selection_) x = unselected(x, *selection_);
  }
}

}  // namespace lockstep::ops
