#include "serving/export/served_tokens.h"

#include <numeric>

#include "core/gap_bucket.h"

namespace lockstep {
namespace {

using Kind = ServedOp::Kind;

// Below every score, and finite, so that a row without tokens gives no NaN.
constexpr double kHidden = -1e30;

// The largest gap in each of `count` buckets.
std::vector<int64_t> bucket_ends(int64_t count, int bits) {
  std::vector<int64_t> ends;
  for (int64_t end = 0, step = 1; std::ssize(ends) < count; end += step) {
    ends.push_back(end);
    if (gap_bucket(end + 1, 0, bits) == gap_bucket(end + 1 + step, 0, bits)) step *= 2;
  }
  return ends;
}

}  // namespace

ServedTokens::ServedTokens(ServedBuilder& out, const Value& present)
    : out_(out), length_(present.dims[1]), present_(out.reshape(present, {kAnySize, length_, 1})) {}

ServedValue ServedTokens::for_each_token(const Value& x) {
  if (x.dims[0] == kAnySize) return x;
  Dims one_each(x.dims.size(), 1);
  one_each[0] = kAnySize;
  return out_.map(Kind::kAdd, {x, out_.regroup(out_.less(present_, present_), one_each)});
}

ServedValue ServedTokens::spread(const Value& matrix, bool by_position) {
  const int64_t width = matrix.dims[1];
  const Value each =
      out_.reshape(matrix, by_position ? Dims{1, length_, width} : Dims{kAnySize, 1, width});
  return out_.regroup(out_.map(Kind::kAdd, {out_.less(present_, present_), each}),
                      {kAnySize, width});
}

ServedValue ServedTokens::padded(const Value& tokens, const Value& chosen, double filler) {
  const Value all = out_.regroup(tokens, {kAnySize, length_, tokens.dims[1]});
  return out_.map(Kind::kWhere, {out_.cast(out_.expand(chosen, all.dims), Value::Type::kBool), all,
                                 out_.expand(out_.number(filler, all), all.dims)});
}

ServedValue ServedTokens::last(const Value& tokens) {
  std::vector<float> counts(length_);
  std::iota(counts.begin(), counts.end(), 1.0F);
  const Value is_last =
      out_.equal(out_.expand(out_.reduce(Kind::kReduceSum, present_, {1}), present_.dims),
                 out_.floats(counts, {1, length_, 1}));
  return out_.reshape(out_.reduce(Kind::kReduceSum, padded(tokens, is_last, 0), {1}), tokens.dims);
}

ServedValue ServedTokens::reduce(Reduction reduction, const Value& tokens) {
  if (reduction == Reduction::kSum) {
    return out_.reshape(out_.reduce(Kind::kReduceSum, padded(tokens, present_, 0), {1}),
                        tokens.dims);
  }
  const Value largest = out_.reduce(Kind::kReduceMax, padded(tokens, present_, kHidden), {1});
  return out_.reshape(out_.map(Kind::kMul, {largest, out_.slice(present_, 1, 0, 1)}), tokens.dims);
}

ServedValue ServedTokens::bias_by_gap(const Value& values, const Value& bias, int bits) {
  const int64_t rows = values.dims[0];
  const Value negated = out_.map(Kind::kMul, {values, out_.number(-1, values)});
  const auto sums = [&](const Value& a, const Value& b) {
    return out_.map(Kind::kAdd,
                    {out_.reshape(a, {rows, length_, 1}), out_.reshape(b, {rows, 1, length_})});
  };
  // Paddle's predictor fails to fuse a sum of integers with its absolute value.
  const Value gaps = out_.map(Kind::kMax, {sums(values, negated), sums(negated, values)});
  const int64_t count = bias.dims[0];
  const Value places = out_.binary_search(out_.integers(bucket_ends(count, bits), {count, 1}),
                                          out_.reshape(gaps, {rows, length_ * length_, 1}));
  const Value found =
      out_.add(Kind::kRows,
               {out_.reshape(bias, {count, 1}), out_.reshape(places, {rows, length_ * length_})},
               Value::Type::kFloat, {rows, length_ * length_, 1});
  return out_.reshape(found, {rows, 1, length_, length_});
}

ServedValue ServedTokens::attend(const AttentionRule& rule, const Value& projections,
                                 const Value& bias, const Value& times) {
  const int64_t width = projections.dims[1] / 3;
  const Value all = padded(projections, present_, 0);
  const auto third = [&](int64_t i, const Dims& order) {
    const Value part = out_.slice(all, 2, i * width, (i + 1) * width);
    return out_.transpose(out_.reshape(part, {kAnySize, length_, rule.heads, width / rule.heads}),
                          order);
  };
  const Value values = third(2, {0, 2, 1, 3});
  Value scores = out_.add(Kind::kMatmul, {third(0, {0, 2, 1, 3}), third(1, {0, 2, 3, 1})},
                          Value::Type::kFloat, {kAnySize, rule.heads, length_, length_});
  const auto change = [&](Kind kind, const Value& by) { scores = out_.map(kind, {scores, by}); };
  change(Kind::kMul, out_.number(rule.scale, scores));
  std::vector<int64_t> counting(length_);
  std::iota(counting.begin(), counting.end(), 0);
  const Value positions = out_.integers(counting, {1, length_});
  if (rule.position_buckets > 0) {
    change(Kind::kAdd, bias_by_gap(positions, out_.slice(bias, 0, 0, rule.position_buckets),
                                   kPositionBucketBits));
  }
  if (rule.time_buckets > 0) {
    change(Kind::kAdd,
           bias_by_gap(times, out_.slice(bias, 0, rule.position_buckets, rule.buckets()),
                       kTimeBucketBits));
  }
  Value seen = out_.reshape(present_, {kAnySize, 1, 1, length_});
  if (rule.causal) {
    const Value next = out_.map(Kind::kAdd, {positions, out_.number(1, positions)});
    seen = out_.map(Kind::kMul, {seen, out_.less(out_.reshape(positions, {1, 1, 1, length_}),
                                                 out_.reshape(next, {1, 1, length_, 1}))});
  }
  if (rule.silu) {
    change(Kind::kMul, out_.map(Kind::kSigmoid, {scores}));
    change(Kind::kMul,
           out_.map(Kind::kMul, {seen, out_.number(1 / static_cast<double>(length_), seen)}));
  } else {
    change(Kind::kAdd, out_.map(Kind::kMul, {out_.less(seen, out_.number(1, seen)),
                                             out_.number(kHidden, seen)}));
    change(Kind::kSub, out_.reduce(Kind::kReduceMax, scores, {3}));
    scores = out_.map(Kind::kExp, {scores});
    change(Kind::kDiv, out_.reduce(Kind::kReduceSum, scores, {3}));
  }
  const Value result = out_.add(Kind::kMatmul, {scores, values}, Value::Type::kFloat, values.dims);
  return out_.regroup(out_.transpose(result, {0, 2, 1, 3}), {kAnySize, width});
}

}  // namespace lockstep
