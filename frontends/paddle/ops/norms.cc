// Normalisations. A batch's statistics cover the rows of all ranks.
#include "base/error.h"
#include "frontends/paddle/ops/op_def.h"

namespace lockstep::ops {
namespace {

void lower_batch_norm(Op& op) {
  const Tensor x = op.in("X");
  if (x.rank() < 2) throw InputError("X needs an axis of channels");
  const int channel = op.text("data_layout", "NCHW") == "NHWC" ? x.rank() - 1 : 1;
  const auto lined_up = [&](Tensor vector) { return along_axis(vector, x, channel); };
  const auto stored_moments = [&]() -> Moments {
    const Tensor center = stop_gradient(op.in("Mean"));
    return {center, x - lined_up(center), stop_gradient(op.in("Variance"))};
  };

  const bool frozen = op.flag("use_global_stats") || !op.scope().training() ||
                      (op.flag("is_test") && !op.flag("trainable_statistics"));
  const auto [center, centered, variance] = frozen ? stored_moments() : batch_moments(x, channel);
  Tensor y = standardize(centered, lined_up(variance), op.number("epsilon", 1e-5));
  if (op.has("Scale")) y = y * lined_up(op.in("Scale"));
  if (op.has("Bias")) y = y + lined_up(op.in("Bias"));
  if (frozen) return op.set("Y", y);
  Tensor kept = op.scalar("MomentumTensor", "momentum", 0.9);
  // Paddle passes a channel's only element through, and learns nothing from it.
  if (x.type().extent.is_rows() && x.type().elements() == x.dim(0) * x.dim(channel)) {
    const Tensor alone = equals(global_rows(op.graph()), 1);
    y = select(alone, x, y);
    kept = select(alone, constant(op.graph(), 1), kept);
  }
  op.set("Y", y);
  op.set("MeanOut", op.in("Mean") * kept + center * (1 - kept));
  op.set("VarianceOut", op.in("Variance") * kept + variance * (1 - kept));
}

void lower_layer_norm(Op& op) {
  const Value given = op.value("X");
  const int first = normal_axis(op.integer("begin_norm_axis", 1), given.type.rank());
  const Tensor x = op.operand(first > given.rows_axis ? rows_first(given) : given);
  std::vector<int> axes;
  Dims normalized;
  for (int axis = first; axis < x.rank(); ++axis) {
    axes.push_back(axis);
    normalized.push_back(x.dim(axis));
  }
  Tensor y = layer_norm(x, axes, op.number("epsilon", 1e-5));
  if (op.has("Scale")) y = y * reshape(op.in("Scale"), normalized);
  if (op.has("Bias")) y = y + reshape(op.in("Bias"), normalized);
  op.set("Y", with_rows_on(value_of(y), given.rows_axis));
}

template <Tensor (*Function)(Tensor, int)>
void lower_along_axis(Op& op) {
  const Value x = op.value("X");
  const Tensor y = Function(op.operand(rows_first(x)), stored_axis(x, op.integer("axis", -1)));
  op.set("Out", with_rows_on(value_of(y), x.rows_axis));
}

Tensor log_softmax(Tensor x, int axis) { return -negative_log_softmax(x, axis); }

// The gradients of the three statistics are the batch's own totals, as on Paddle's CPU build.
void lower_data_norm(Op& op) {
  if (op.integer("slot_dim", -1) > 0 || op.flag("enable_scale_and_shift")) {
    throw InputError("slot_dim and enable_scale_and_shift are not supported");
  }
  const Tensor x = op.in("X");
  const Tensor size = op.in("BatchSize");
  const Tensor total = op.in("BatchSum");
  const Tensor squares = op.in("BatchSquareSum");
  if (x.rank() != 2 || !x.type().batched() || size.dims() != Dims{x.dim(1)} ||
      total.dims() != size.dims() || squares.dims() != size.dims()) {
    throw InputError("X must be a batch of vectors, and each statistic one such vector");
  }
  const Tensor center = total / size;
  const Tensor scale = square_root(size / squares);
  const Tensor centered = x - center;
  const double epsilon = op.number("epsilon", 1e-4);
  op.set("Means", center);
  op.set("Scales", scale);
  op.set("Y", with_gradient(centered * scale, {x, size, total, squares}, [=](Tensor g) {
           const Tensor rows = global_rows(*x.graph);
           return Tensors{g * scale, broadcast(rows, size.type()), sum(x, {0}),
                          sum(centered * centered, {0}) + rows * epsilon};
         }));
}

}  // namespace

OpFamily norm_ops() {
  return {"Norms",
          {{"batch_norm", lower_batch_norm, "Statistics cover the rows of all ranks"},
           {"layer_norm", lower_layer_norm},
           {"softmax", lower_along_axis<softmax_with_closed_gradient>},
           {"log_softmax", lower_along_axis<log_softmax>},
           {"data_norm", lower_data_norm,
            "As on Paddle's CPU build, on every device; no slot_dim, scale or shift"}}};
}

}  // namespace lockstep::ops
