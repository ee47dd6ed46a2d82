// The softmax over candidates. A task owns some queries, or in the backward pass some keys, and
// sweeps over the other side one block of logits at a time.
#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <utility>

#include "devices/cpu/kernels/packed_matrix.h"

namespace lockstep::cpu {
namespace {

class CandidateSweep {
  using Layout = CandidateKernel;

 public:
  CandidateSweep(const CandidateKernel& kernel, const KernelSpec& spec, Processor processor)
      : kernel_(kernel), spec_(spec), simd_(processor.simd), workers_(processor.workers) {}

  void run(Operands operands) {
    const BatchView batch(spec_.batch, operands);
    const auto side = [&](Floats& floats, int vectors, int ids, int64_t live_at) {
      const int64_t count = batch.count_at(live_at);
      return Side{{floats.read(spec_.operands[vectors], operands[vectors], count * kernel_.width),
                   kernel_.width},
                  as<uint32_t>(operands[ids]),
                  count};
    };
    own_ = side(queries_, Layout::kQueries, Layout::kQueryIds, kernel_.live_queries_at);
    other_ = side(keys_, Layout::kKeys, Layout::kKeyIds, kernel_.live_keys_at);
    if (kernel_.backward) std::swap(own_, other_);
    lanes_ = kernel_.lanes < 0 ? nullptr : as<uint32_t>(operands[kernel_.lanes]);
    key_bias_ = other_bias_ = as<float>(operands[Layout::kKeyBias]);
    positive_ = as<float>(operands[Layout::kPositive]);
    log_sums_ = as<float>(operands[Layout::kLogSums]);
    result_ = {as<float>(operands[Layout::kResult]), kernel_.width};
    std::fill_n(result_.data, spec_.operands[Layout::kResult].elements, 0);
    dotted_.pack_transposed(simd_, other_.vectors, kernel_.width, other_.count);
    summed_.pack(simd_, kernel_.backward ? weighted_queries(operands) : other_.vectors,
                 other_.count, kernel_.width);
    workers_.for_each(ceil_div(own_.count, kOwn), own_.count * other_.count, [&](int64_t task) {
      sweep(task * kOwn, std::min(kOwn, own_.count - task * kOwn));
    });
  }

 private:
  static constexpr int64_t kOwn = 48;
  static constexpr int64_t kOther = 256;

  struct Side {
    FloatRows vectors;
    const uint32_t* ids;
    int64_t count;
  };

  // Each times its gradient. A query's bias is then what normalises its softmax.
  FloatRows weighted_queries(Operands operands) {
    const float* gradient = as<float>(operands[Layout::kGradient]);
    weighted_.resize(other_.count * (kernel_.width + 1));
    const FloatRows weighted{weighted_.data(), kernel_.width};
    float* bias = weighted[other_.count];
    for (int64_t i = 0; i < other_.count; ++i) {
      simd_.arrays.map(ScalarOp::kMul, 2)(weighted[i], other_.vectors[i], gradient + i, gradient,
                                          kernel_.width);
      bias[i] = -log_sums_[i];
    }
    other_bias_ = bias;
    return weighted;
  }

  void sweep(int64_t first, int64_t count) const {
    thread_local Workspace memory;
    const int64_t width = kernel_.width;
    const FloatRows logits{memory.reserve<float>(kOwn * (kOther + width)), kOther};
    const FloatRows part{logits[kOwn], width};
    const FloatRows result = result_.from(first);
    std::array<float, kOwn> largest{};
    std::array<float, kOwn> total{};
    if (!kernel_.backward) std::copy_n(positive_ + first, count, largest.begin());
    total.fill(1);
    for (int64_t at = 0; at < other_.count; at += kOther) {
      const int64_t size = std::min(kOther, other_.count - at);
      dotted_.multiply(own_.vectors.from(first), count, {0, width}, {at, size}, logits);
      for (int64_t i = 0; i < count; ++i) {
        mask(logits[i], first + i, at, size);
        if (kernel_.backward) {
          simd_.arrays.exponentials(logits[i], -key_bias_[first + i], size);
          continue;
        }
        if (const float now = simd_.arrays.largest(logits[i], largest[i], size); now > largest[i]) {
          const float shrink = std::exp(std::exchange(largest[i], now) - now);
          total[i] *= shrink;
          scale(result[i], shrink);
        }
        total[i] += simd_.arrays.exponentials(logits[i], largest[i], size);
      }
      summed_.multiply(logits, count, {at, size}, {0, width}, part);
      simd_.arrays.map(ScalarOp::kAdd, 0)(result.data, result.data, part.data, part.data,
                                          count * width);
    }
    for (int64_t i = 0; !kernel_.backward && i < count; ++i) {
      scale(result[i], 1 / total[i]);
      log_sums_[first + i] = largest[i] + std::log(total[i]);
    }
  }

  void mask(float* logits, int64_t own, int64_t first, int64_t count) const {
    simd_.arrays.mask(logits, other_bias_ + first, other_.ids + first, own_.ids[own], count);
    for (int64_t i = 0; lanes_ != nullptr && i < count; ++i) {
      if (lanes_[first + i] != lanes_[own]) logits[i] = -std::numeric_limits<float>::infinity();
    }
  }

  void scale(float* vector, float factor) const {
    simd_.arrays.map(ScalarOp::kMul, 2)(vector, vector, &factor, vector, kernel_.width);
  }

  const CandidateKernel& kernel_;
  const KernelSpec& spec_;
  const Simd& simd_;
  Workers& workers_;
  Floats queries_;
  Floats keys_;
  std::vector<float> weighted_;
  // The other side: for the logits, and for the result.
  PackedMatrix dotted_;
  PackedMatrix summed_;
  Side own_{};
  Side other_{};
  const uint32_t* lanes_ = nullptr;
  const float* key_bias_ = nullptr;
  const float* other_bias_ = nullptr;
  const float* positive_ = nullptr;
  float* log_sums_ = nullptr;
  FloatRows result_{};
};

}  // namespace

Routine prepare(const CandidateKernel& kernel, const KernelSpec& spec, Processor processor) {
  return [sweep = std::make_shared<CandidateSweep>(kernel, spec, processor)](Operands operands) {
    sweep->run(operands);
  };
}

}  // namespace lockstep::cpu
