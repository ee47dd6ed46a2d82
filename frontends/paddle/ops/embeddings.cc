// Lookups, pooling, and the show and click columns of click-through embeddings.
#include "base/error.h"
#include "compiler/sequences.h"
#include "frontends/paddle/ops/indexing.h"
#include "frontends/paddle/ops/layout.h"

namespace lockstep::ops {
namespace {

void lower_lookup(Op& op) {
  Scope& scope = op.scope();
  const Tensor table = op.in("W");
  Value ids = op.value("Ids");
  if (table.rank() != 2) throw InputError("W must be a matrix");
  // Paddle's sparse gradient lists the padding row like any other; its dense one leaves it out,
  // as does a server.
  const Growth* growth = scope.growth_of(table);
  const LookupOptions options{.padding_id = op.integer("padding_idx", -1),
                              .trains_padding = op.flag("is_sparse") && growth == nullptr};
  // The older op's ids end in an axis of size 1, which the rows replace.
  if (op.type == "lookup_table" && ids.type.rank() > 1) ids = squeezed(op, ids, {-1});
  if (!scope.can_look_up(table, ids)) {
    if (op.flag("is_sparse") || !scope.is_plain(table)) {
      throw InputError(
          "a table that is sparse, grows or is hashed must be a stored matrix, and its Ids slots "
          "of the input: at most "
          "moved, cast from floats or taken modulo a constant. Compute them in the data, or set "
          "sparse=False");
    }
    return op.set("Out", rows_at(op, table, ids, options));
  }
  TensorType type = ids.type;
  type.dtype = DType::kF32;
  type.dims.push_back(table.dim(1) - (growth == nullptr ? 0 : growth->hidden_columns()));
  const auto* slots = ids.as<Ids>();
  const bool is_ragged = slots != nullptr && slots->columns.size() == 1 &&
                         scope.environment().slots[slots->columns[0].slot].ragged;
  const Value rows =
      is_ragged
          ? Value{Sequence{table, slots->columns[0], options}, type}
          : value_of(regroup(scope.look_up_each(table, ids, options), type.dims, type.extent));
  op.set("Out", with_rows_on(rows, ids.rows_axis));
}

struct Pooled {
  Tensor sum;
  Tensor count;
};

Pooled pool(const Op& op, const Value& x) {
  const auto* sequence = x.as<Sequence>();
  if (sequence == nullptr) {
    throw InputError("X must come straight from a lookup of one slot whose lod_level is 1");
  }
  const Bag bag = op.scope().bag(sequence->ids, sequence->table, true);
  return {op.scope().look_up(*sequence, bag), bag_size(op.graph(), bag)};
}

void lower_sequence_pool(Op& op) {
  const Value x = op.value("X");
  auto [pooled, count] = pool(op, x);
  const std::string kind = op.text("pooltype", "AVERAGE");
  if (kind == "AVERAGE") {
    pooled = pooled / maximum(count, 1);
  } else if (kind == "SQRT") {
    pooled = pooled / square_root(maximum(count, 1));
  } else if (kind != "SUM") {
    throw InputError("pooltype {} is not supported; SUM, AVERAGE and SQRT are", quote(kind));
  }
  if (const double padding = op.number("pad_value", 0); padding != 0) {
    pooled = select(count, pooled, constant(op.graph(), padding));
  }
  op.set("Out", reshape(pooled, x.type.dims));
}

// The first columns of `x` count shows and clicks. Their gradient is `counts`, not a derivative.
Tensor continuous_value(Tensor x, Tensor counts, bool keeps_counters) {
  if (x.rank() != 2 || counts.dims() != Dims{x.dim(0), kCounterColumns}) {
    throw InputError("X must be a matrix, and CVM must have its rows and 2 columns");
  }
  Tensor y = slice(x, 1, kCounterColumns, x.dim(1));
  if (keeps_counters) {
    const Tensor shows = logarithm(slice(x, 1, 0, 1) + 1);
    y = concat({shows, logarithm(slice(x, 1, 1, 2) + 1) - shows, y}, 1);
  }
  return with_gradient(y, {x}, [=](Tensor g) {
    const Tensor rest = keeps_counters ? slice(g, 1, kCounterColumns, g.dim(1)) : g;
    return Tensors{concat({counts, rest}, 1)};
  });
}

void lower_cvm(Op& op) {
  op.set("Y", continuous_value(op.in("X"), op.in("CVM"), op.flag("use_cvm", true)));
}

void lower_fused_seqpool_cvm(Op& op) {
  if (op.text("pooltype", "SUM") != "SUM" || op.integer("cvm_offset", 2) != kCounterColumns) {
    throw InputError("only pooltype SUM with cvm_offset 2 is supported");
  }
  const double padding = op.number("pad_value", 0);
  const std::vector<Value> slots = op.values("X");
  for (size_t i = 0; i < slots.size(); ++i) {
    const Tensor total = pool(op, slots[i]).sum;
    const Tensor y = continuous_value(padding == 0 ? total : total + padding, op.in("CVM"),
                                      op.flag("use_cvm", true));
    op.set("Out", value_of(y), i);
  }
}

}  // namespace

OpFamily embedding_ops() {
  constexpr std::string_view kIdsNote =
      "For ids that the program computes, see [lookups](paddle.md#lookups)";
  return {"Embeddings",
          {{"lookup_table", lower_lookup, kIdsNote},
           {"lookup_table_v2", lower_lookup, kIdsNote},
           {"sequence_pool", lower_sequence_pool, "SUM, AVERAGE or SQRT, straight after a lookup"},
           {"cvm", lower_cvm},
           {"fused_seqpool_cvm", lower_fused_seqpool_cvm, "SUM, with cvm_offset 2"}}};
}

}  // namespace lockstep::ops
