// Indexes of tokens, and reductions over them.
#include <algorithm>

#include "core/expr.h"
#include "devices/cpu/kernels/kernels.h"
#include "devices/cpu/kernels/packed_matrix.h"
#include "devices/math/index.h"
#include "devices/math/index_recipe.h"

namespace lockstep::cpu {

static_assert(static_cast<int>(IndexOf::kLaterRow) == math::Indexer::kLaterRow);

Routine prepare(const IndexKernel& kernel, const KernelSpec& spec, Processor) {
  return [&kernel, &spec, recipe = IndexRecipe(kernel, spec)](Operands operands) {
    const BatchView batch(spec.batch, operands);
    const auto& n = recipe.numbers;
    const math::Indexer indexer{
        static_cast<math::Indexer::What>(kernel.what),
        batch.words_at(kernel.list.data_at),
        batch.words_at(recipe.offsets_at),
        batch.words_at(recipe.words_at),
        kernel.ids < 0 ? nullptr : as<uint32_t>(operands[kernel.ids]) + recipe.first_id,
        n[0],
        n[1],
        n[2],
        n[3],
        n[4],
        n[5],
        n[6]};
    uint32_t* result = as<uint32_t>(operands[IndexKernel::kResult]);
    const int64_t live = batch.count_at(recipe.live_at);
    std::fill(result + live, result + spec.operands[IndexKernel::kResult].elements, kNone);
    if (!recipe.by_token) {
      for (int64_t i = 0; i < live; ++i) result[i] = indexer.of_element(i, live);
      return;
    }
    for (int64_t row = 0; row < batch.rows(); ++row) {
      const uint32_t length = indexer.list[row + 1] - indexer.list[row];
      for (uint32_t at = 0; at < length; ++at) *result++ = indexer.of_token(row, at, length);
    }
  };
}

Routine prepare(const SegmentKernel& kernel, const KernelSpec& spec, Processor processor) {
  const ScalarOp op = combiner_of(kernel.op.reduction);
  return [&kernel, &spec, processor, op,
          combine = processor.simd.arrays.map(op, 0)](Operands operands) {
    constexpr int64_t kRowsInTask = 32;
    const BatchView batch(spec.batch, operands);
    const uint32_t* starts = batch.words_at(kernel.list.data_at);
    float* result = as<float>(operands[SegmentKernel::kResult]);
    const int64_t width = kernel.width;
    const int64_t rows = batch.rows();
    thread_local Floats widened;
    const float* tokens = widened.read(spec.operands[SegmentKernel::kTokens],
                                       operands[SegmentKernel::kTokens], starts[rows] * width);
    std::fill_n(result, spec.operands[SegmentKernel::kResult].elements, 0);
    if (kernel.op.by_position) {
      for (int64_t row = 0; row < rows; ++row) {
        combine(result, result, tokens + starts[row] * width, result,
                (starts[row + 1] - starts[row]) * width);
      }
      return;
    }
    processor.workers.for_each(
        ceil_div(rows, kRowsInTask), starts[rows] * width / 4, [&](int64_t task) {
          for (int64_t row = task * kRowsInTask; row < std::min((task + 1) * kRowsInTask, rows);
               ++row) {
            if (starts[row] == starts[row + 1]) continue;
            float* total = result + row * width;
            std::copy_n(tokens + starts[row] * width, width, total);
            for (int64_t token = starts[row] + 1; token < starts[row + 1]; ++token) {
              if (width == 1 && op == ScalarOp::kAdd) {
                *total += tokens[token];
              } else {
                combine(total, total, tokens + token * width, total, width);
              }
            }
          }
        });
  };
}

}  // namespace lockstep::cpu
