// Accuracy, and Paddle's bucketed AUC. Buckets are laid out as a square, so that counting them is
// one small matmul and their running total needs no scan.
#include <cmath>

#include "base/error.h"
#include "frontends/paddle/ops/op_def.h"

namespace lockstep::ops {
namespace {

constexpr int64_t kMaxThresholds = 1 << 16;

int64_t side_for(int64_t buckets) {
  return static_cast<int64_t>(std::ceil(std::sqrt(static_cast<double>(buckets))));
}

// f64[buckets]: the rows, of all ranks, in each bucket. `bucket` and `counted` are [rows, 1].
Tensor histogram(Tensor bucket, Tensor counted, int64_t buckets) {
  const int64_t side = side_for(buckets);
  const Tensor places = iota(*bucket.graph, side);
  const Tensor row = map(ScalarOp::kFloor, {(bucket + 0.5) / static_cast<double>(side)});
  const Tensor column = bucket - row * static_cast<double>(side);
  const Tensor square = matmul(equals(row, places), equals(column, places) * counted, true);
  return cast(slice(reshape(square, {-1}), 0, 0, buckets), DType::kF64);
}

// For each element of a matrix, the sum of those after it in its row.
Tensor sums_after(Tensor x) {
  const Tensor places = iota(*x.graph, x.dim(1));
  const Tensor after = places > reshape(places, {-1, 1});
  return sum(reshape(x, {x.dim(0), 1, -1}) * after, {2});
}

// For each bucket, the count in those above it.
Tensor counts_above(Tensor counts) {
  const int64_t buckets = counts.dim(0);
  const int64_t side = side_for(buckets + 1);
  const Tensor padding = constant(*counts.graph, 0, {DType::kF64, {side * side - buckets}});
  const Tensor square = reshape(concat({counts, padding}, 0), {side, side});
  const Tensor later_rows = reshape(sums_after(reshape(sum(square, {1}), {1, side})), {side, 1});
  return slice(reshape(sums_after(square) + later_rows, {-1}), 0, 0, buckets);
}

Tensor area_under_curve(Tensor positives, Tensor negatives) {
  const Tensor ordered_pairs = sum(negatives * (counts_above(positives) + positives * 0.5), {0});
  return ordered_pairs / maximum(sum(positives, {0}) * sum(negatives, {0}), 1);
}

struct Tally {
  Tensor stats;
  // The counts that the AUC is taken over.
  Tensor window;
};

Tally add_batch(Tensor stats, Tensor batch, int64_t steps) {
  const int64_t buckets = batch.dim(0);
  const Tensor old = cast(reshape(stats, {-1}), DType::kF64);
  const int64_t blocks = old.dim(0) / buckets;
  if (steps == 0 && old.dim(0) == buckets) return {old + batch, old + batch};
  // Paddle 1.x keeps the last batches, oldest first.
  if (steps == blocks && old.dim(0) % buckets == 0) {
    const Tensor kept = steps == 1 ? batch : concat({slice(old, 0, buckets, old.dim(0)), batch}, 0);
    return {kept, sum(reshape(kept, {steps, buckets}), {0})};
  }
  // Later versions keep a ring of batches, their sum, and a count of steps.
  if (steps <= 0 || steps + 1 != blocks || old.dim(0) % buckets != 1) {
    throw InputError("its statistics do not fit num_thresholds and slide_steps");
  }
  const Tensor step = slice(old, 0, old.dim(0) - 1, old.dim(0));
  const auto length = static_cast<double>(steps);
  const Tensor place = step - map(ScalarOp::kFloor, {step / length}) * length;
  const Tensor ring = select(equals(reshape(iota(*stats.graph, steps), {steps, 1}), place), batch,
                             reshape(slice(old, 0, 0, steps * buckets), {steps, buckets}));
  const Tensor window = sum(ring, {0});
  return {concat({reshape(ring, {-1}), window, step + 1}, 0), window};
}

void refuse_tag_weights(const Op& op) {
  if (!op.has("InsTagWeight")) return;
  const SourceOp* source = op.scope().producer(op.input("InsTagWeight"));
  if (source == nullptr || source->type != "fill_constant" || fill_value(*source) == 0) {
    throw InputError("ins_tag_weight is not supported");
  }
}

void lower_auc(Op& op) {
  refuse_tag_weights(op);
  const int64_t thresholds = op.integer("num_thresholds", 4095);
  if (thresholds < 1 || thresholds > kMaxThresholds) {
    throw InputError("num_thresholds is {}, not from 1 to {}", thresholds, kMaxThresholds);
  }
  const Tensor scores = op.in("Predict");
  if (scores.rank() != 2 || !scores.type().batched()) {
    throw InputError("Predict must be a matrix with the batch's rows");
  }
  const Tensor score = slice(scores, 1, scores.dim(1) - 1, scores.dim(1));
  const Tensor bucket = map(ScalarOp::kFloor, {score * static_cast<double>(thresholds)});
  const Tensor label = cast(reshape(op.in("Label"), score.dims()), DType::kF32);
  const auto count = [&](std::string_view input, std::string_view output, Tensor counted) {
    const Tensor stats = op.in(input);
    const Tally tally =
        add_batch(stats, histogram(bucket, counted, thresholds + 1), op.integer("slide_steps", 1));
    op.set(output, reshape(tally.stats, stats.dims()));
    return tally.window;
  };
  const Tensor positives = count("StatPos", "StatPosOut", label > 0);
  const Tensor negatives = count("StatNeg", "StatNegOut", equals(label, 0));
  op.set("AUC", area_under_curve(positives, negatives));
}

void lower_accuracy(Op& op) {
  const Tensor places = op.scope().tensor(op.value("Indices"));
  if (places.rank() != 2) throw InputError("Indices must be a matrix");
  const Tensor label = reshape(op.scope().tensor(op.value("Label")), {places.dim(0), 1});
  const Tensor is_right = cast(sum(equals(places, label), {1}) > 0, DType::kF32);
  op.set("Accuracy", mean(is_right, {0}));
  op.set("Correct", cast(sum(is_right, {0}), DType::kF64));
  op.set("Total", cast(sum(constant(op.graph(), 1, is_right.type()), {0}), DType::kF64));
}

}  // namespace

OpFamily metric_ops() {
  return {"Metrics",
          {{"auc", lower_auc,
            "Counts the rows of all ranks. Up to 65,536 thresholds; no ins_tag_weight; scores "
            "outside [0, 1] are not counted"},
           {"accuracy", lower_accuracy, "Counts the rows of all ranks"}}};
}

}  // namespace lockstep::ops
