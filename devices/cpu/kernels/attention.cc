// Attention, one head of one row at a time, and a block of its queries at a time.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <numeric>

#include "core/gap_bucket.h"
#include "devices/cpu/kernels/packed_matrix.h"

namespace lockstep::cpu {
namespace {

// Of one head of one row.
struct Head {
  int64_t length;
  FloatRows queries;
  FloatRows keys;
  FloatRows values;
  FloatRows result;
  FloatRows log_sums;
  const float* bias;
  const uint32_t* times;
  // Of the backward pass. `gradients` are laid out as the projections are.
  FloatRows gradient;
  FloatRows gradients;
  float* bias_gradient;
};

// One for each thread.
class HeadRunner {
 public:
  void run(const AttentionKernel& kernel, const Simd& simd, const Head& head) {
    kernel_ = &kernel;
    simd_ = &simd;
    head_ = head;
    const int64_t width = kernel.head_width;
    const int64_t stride = round_up(head.length, PackedMatrix::kColumnUnit);
    float* memory = memory_.reserve<float>(4 * kBlock * stride + head.length * width);
    weights_ = {memory, stride};
    slopes_ = {memory + kBlock * stride, stride};
    changes_ = {memory + 2 * kBlock * stride, stride};
    turned_ = {memory + 3 * kBlock * stride, kBlock};
    part_ = {memory + 4 * kBlock * stride, width};
    by_keys_.pack_transposed(simd, head.keys, width, head.length);
    summed_.pack(simd, kernel.backward ? head.keys : head.values, head.length, width);
    if (kernel.backward) by_values_.pack_transposed(simd, head.values, width, head.length);
    for (int64_t first = 0; first < head.length; first += kBlock) {
      const int64_t count = std::min(kBlock, head.length - first);
      const int64_t seen = kernel.rule.causal ? first + count : head.length;
      by_keys_.multiply(head.queries.from(first), count, {0, width}, {0, seen}, weights_);
      for (int64_t i = 0; i < count; ++i) weigh(first + i, weights_[i], slopes_[i], seen);
      if (kernel.backward) {
        backward(first, count, seen);
      } else {
        summed_.multiply(weights_, count, {0, seen}, {0, width}, head.result.from(first));
      }
    }
  }

 private:
  static constexpr int64_t kBlock = 48;

  int64_t visible_to(int64_t query) const {
    return kernel_->rule.causal ? query + 1 : head_.length;
  }

  // Calls visit(key, bucket) for each bucket that the query's score of each key has.
  template <typename Visit>
  void for_each_bucket(int64_t query, const Visit& visit) const {
    const AttentionRule& rule = kernel_->rule;
    for (int64_t key = 0; rule.buckets() > 0 && key < visible_to(query); ++key) {
      if (rule.position_buckets > 0) visit(key, gap_bucket(query, key, kPositionBucketBits));
      if (rule.time_buckets == 0) continue;
      visit(key, rule.position_buckets +
                     gap_bucket(head_.times[query], head_.times[key], kTimeBucketBits));
    }
  }

  // out = op(a, b), for a number b.
  void map(ScalarOp op, float* out, const float* a, float b, int64_t count) const {
    simd_->arrays.map(op, 2)(out, a, &b, a, count);
  }

  // Turns a query's dot products into weights. Under SiLU, `slopes` get their derivatives.
  void weigh(int64_t query, float* scores, float* slopes, int64_t seen) const {
    const AttentionRule& rule = kernel_->rule;
    const int64_t count = visible_to(query);
    map(ScalarOp::kMul, scores, scores, static_cast<float>(rule.scale), count);
    for_each_bucket(query,
                    [&](int64_t key, uint32_t bucket) { scores[key] += head_.bias[bucket]; });
    std::fill(scores + count, scores + seen, 0);
    if (rule.silu) {
      const float share = 1 / static_cast<float>(kernel_->list.spec.max_length);
      simd_->arrays.map(ScalarOp::kSigmoid, 0)(slopes, scores, scores, scores, count);
      for (int64_t key = 0; key < count; ++key) {
        const float gate = slopes[key];
        slopes[key] = share * gate * (1 + scores[key] * (1 - gate));
        scores[key] *= share * gate;
      }
    } else if (kernel_->backward) {
      simd_->arrays.exponentials(scores, *head_.log_sums[query], count);
    } else {
      const float largest = simd_->arrays.largest(scores, scores[0], count);
      const float total = simd_->arrays.exponentials(scores, largest, count);
      map(ScalarOp::kMul, scores, scores, 1 / total, count);
      *head_.log_sums[query] = largest + std::log(total);
    }
  }

  void backward(int64_t first, int64_t count, int64_t seen) {
    const AttentionRule& rule = kernel_->rule;
    const int64_t width = kernel_->head_width;
    by_values_.multiply(head_.gradient.from(first), count, {0, width}, {0, seen}, changes_);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t query = first + i;
      const int64_t visible = visible_to(query);
      float* changes = changes_[i];
      if (!rule.silu) {
        const float* gradient = head_.gradient[query];
        map(ScalarOp::kSub, changes, changes,
            std::inner_product(gradient, gradient + width, head_.result[query], 0.0F), visible);
      }
      simd_->arrays.map(ScalarOp::kMul, 0)(changes, changes, rule.silu ? slopes_[i] : weights_[i],
                                           changes, visible);
      for_each_bucket(query, [&](int64_t key, uint32_t bucket) {
        head_.bias_gradient[bucket] += changes[key];
      });
      map(ScalarOp::kMul, changes, changes, static_cast<float>(rule.scale), visible);
      std::fill(changes + visible, changes + seen, 0);
    }
    const int64_t third = rule.heads * width;
    summed_.multiply(changes_, count, {0, seen}, {0, width}, head_.gradients.from(first));
    add_turned(changes_, head_.queries.from(first), count, seen, head_.gradients.from(0, third));
    add_turned(weights_, head_.gradient.from(first), count, seen,
               head_.gradients.from(0, 2 * third));
  }

  // to += a' b, for a[count, seen].
  void add_turned(FloatRows a, FloatRows b, int64_t count, int64_t seen, FloatRows to) {
    const int64_t width = kernel_->head_width;
    simd_->moves.transpose(turned_.data, turned_.stride, a.data, a.stride, count, seen);
    block_.pack(*simd_, b, count, width);
    block_.multiply(turned_, seen, {0, count}, {0, width}, part_);
    const MapLoop<float> add = simd_->arrays.map(ScalarOp::kAdd, 0);
    for (int64_t key = 0; key < seen; ++key) add(to[key], to[key], part_[key], to[key], width);
  }

  const AttentionKernel* kernel_ = nullptr;
  const Simd* simd_ = nullptr;
  Head head_{};
  Workspace memory_;
  // For a block of queries, [kBlock, length]: the weights, and the gradient of the scores.
  FloatRows weights_{};
  FloatRows slopes_{};
  FloatRows changes_{};
  FloatRows turned_{};
  FloatRows part_{};
  PackedMatrix by_keys_;
  PackedMatrix by_values_;
  // What the weights, or the scores' gradients, sum: the values or the keys.
  PackedMatrix summed_;
  PackedMatrix block_;
};

class AttentionRunner {
  using Layout = AttentionKernel;

 public:
  AttentionRunner(const AttentionKernel& kernel, const KernelSpec& spec, Processor processor)
      : kernel_(kernel), spec_(spec), processor_(processor) {}

  void operator()(Operands operands) {
    const BatchView batch(spec_.batch, operands);
    const uint32_t* starts = batch.words_at(kernel_.list.data_at);
    const int64_t heads = kernel_.rule.heads;
    const int64_t width = heads * kernel_.head_width;
    const int64_t elements = starts[batch.rows()] * width;
    const auto read = [&](int operand, int64_t thirds) -> FloatRows {
      return {floats_[operand].read(spec_.operands[operand], operands[operand], thirds * elements),
              thirds * width};
    };
    const bool backward = kernel_.backward;
    const int written = backward ? Layout::kProjectionsGradient : Layout::kResult;
    const FloatRows target{floats_[written].target(spec_.operands[written], operands[written]),
                           (backward ? 3 : 1) * width};
    const FloatRows projections = read(Layout::kProjections, 3);
    const FloatRows result = backward ? read(Layout::kResult, 1) : target;
    const FloatRows gradient = backward ? read(Layout::kGradient, 1) : target;
    const FloatRows log_sums{as<float>(operands[Layout::kLogSums]), heads};
    const int64_t tasks = batch.rows() * heads;
    const FloatRows bias_parts{backward ? as<float>(operands[Layout::kBiasParts]) : nullptr,
                               backward ? kernel_.rule.buckets() : 0};
    if (backward) {
      std::fill_n(target.data, 3 * elements, 0);
      std::fill_n(bias_parts.data, tasks * bias_parts.stride, 0);
    }
    processor_.workers.for_each(tasks, 8 * elements, [&](int64_t task) {
      thread_local HeadRunner runner;
      const int64_t first = starts[task / heads];
      const int64_t column = task % heads * kernel_.head_width;
      runner.run(
          kernel_, processor_.simd,
          {starts[task / heads + 1] - first, projections.from(first, column),
           projections.from(first, width + column), projections.from(first, 2 * width + column),
           result.from(first, column), log_sums.from(first, task % heads),
           kernel_.bias < 0 ? nullptr : as<float>(operands[kernel_.bias]),
           kernel_.times < 0 ? nullptr : as<uint32_t>(operands[kernel_.times]) + first,
           gradient.from(first, column), target.from(first, column), bias_parts[task]});
    });
    const Operand& stored = spec_.operands[written];
    const int64_t live = (backward ? 3 : 1) * elements;
    floats_[written].store(stored, operands[written], live);
    std::memset(operands[written] + live * size_of(stored.dtype), 0,
                (stored.elements - live) * size_of(stored.dtype));
    for (int64_t bucket = 0; bucket < bias_parts.stride; ++bucket) {
      float total = 0;
      for (int64_t task = 0; task < tasks; ++task) total += bias_parts[task][bucket];
      as<float>(operands[Layout::kBiasGradient])[bucket] = total;
    }
  }

 private:
  const AttentionKernel& kernel_;
  const KernelSpec& spec_;
  Processor processor_;
  // By operand.
  std::array<Floats, Layout::kProjectionsGradient + 1> floats_;
};

}  // namespace

Routine prepare(const AttentionKernel& kernel, const KernelSpec& spec, Processor processor) {
  return AttentionRunner(kernel, spec, processor);
}

}  // namespace lockstep::cpu
