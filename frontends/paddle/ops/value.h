// What a variable of an imported program stands for. Many are not tensors of the Graph: ids stay in
// the batch, and a table's gradient is never built whole unless an op needs that.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compiler/builder.h"

namespace lockstep::ops {

// Integers from the input, in row-major order within a row of the batch.
struct Ids {
  struct Column {
    int slot = 0;
    int position = 0;
    // Unless 0, the integer stands for its remainder by this.
    int64_t modulus = 0;
    // It has then been cast from int64 to int32.
    bool is_narrowed = false;

    bool operator==(const Column&) const = default;
  };
  std::vector<Column> columns;
};

// The table rows of a multi-valued slot, before they are pooled.
struct Sequence {
  Tensor table;
  Ids::Column ids;
  LookupOptions options;
  bool passes_gradient = true;
};

// A SelectedRows gradient.
struct SparseGradient {
  RowGradient rows;
  // Its table is keyed by raw ids, so it has no dense form.
  bool grows = false;
};

// A few integers that are known before the step runs, such as a shape.
struct Integers {
  // Stands for the number of rows in the batch, times `repeats`.
  static constexpr int64_t rows_times(int64_t repeats) {
    return std::numeric_limits<int64_t>::min() + repeats;
  }
  // The reverse, or 0 for a plain number.
  static constexpr int64_t repeats_in(int64_t value) {
    return value <= rows_times(INT32_MAX) ? value - rows_times(0) : 0;
  }

  Dims values;
};

// A variable that ops may name, but not read.
struct Unreadable {
  std::string reason;
};

struct Value;

// The batch's rows, and after them along axis 0 some that do not follow the batch.
struct Stacked {
  std::vector<Value> parts;
};

struct TensorArray {
  std::vector<Value> elements;
};

// Which elements of a tensor the program sees, after a masked_select or a slice of the rows.
struct Selection {
  // Nonzero for those. It has the tensor's first axes.
  Tensor mask;
  // If they are the first rows of a full batch, how many. Otherwise the program sees a vector.
  int64_t rows = 0;

  // `x` with zeros for the others.
  Tensor of(Tensor x) const {
    Dims dims = mask.dims();
    dims.resize(x.rank(), 1);
    return or_zero(reshape(mask, dims), x);
  }
};

struct Value {
  std::variant<Unreadable, Tensor, Ids, Sequence, SparseGradient, Integers, Stacked, TensorArray>
      content;
  // If it is batched, axis 0 has the rows, or the same number of repeats of each.
  TensorType type;
  // Where the program sees that axis. The others keep their order.
  int rows_axis = 0;
  // Only of a Tensor.
  std::optional<Selection> selection;

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&content);
  }
  // What a copy costs.
  int64_t symbolic_elements() const {
    if (const auto* ids = as<Ids>()) return std::ssize(ids->columns);
    if (const auto* known = as<Integers>()) return std::ssize(known->values);
    const auto* gradient = as<SparseGradient>();
    return gradient == nullptr ? 0 : std::ssize(gradient->rows.terms);
  }
};

inline Value value_of(Tensor tensor) { return {tensor, tensor.type()}; }

inline Value without_gradient(Value x) {
  if (auto* tensor = std::get_if<Tensor>(&x.content)) *tensor = stop_gradient(*tensor);
  if (auto* sequence = std::get_if<Sequence>(&x.content)) sequence->passes_gradient = false;
  if (auto* stacked = std::get_if<Stacked>(&x.content))
    stacked->parts = map_each(stacked->parts, without_gradient);
  if (auto* array = std::get_if<TensorArray>(&x.content))
    array->elements = map_each(array->elements, without_gradient);
  return x;
}

}  // namespace lockstep::ops
