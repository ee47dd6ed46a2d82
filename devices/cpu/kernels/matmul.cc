// A matrix product, cut into blocks of the result that threads take in turn. Each packs its columns
// of b, so threads share nothing that they write.
#include <algorithm>
#include <array>

#include "devices/cpu/kernels/kernels.h"
#include "devices/cpu/kernels/workspace.h"

namespace lockstep::cpu {
namespace {

// Packed columns of b stay in the second-level cache.
constexpr int64_t kDenseDepth = 512;

// Where part `index` begins, when `count` things are cut evenly at multiples of `unit`.
int64_t cut(int64_t count, int64_t unit, int64_t parts, int64_t index) {
  return std::min(ceil_div(count, unit) * index / parts * unit, count);
}

class Matmul final : public Routine {
 public:
  Matmul(const MatmulKernel& kernel, const KernelSpec& spec, Processor processor)
      : kernel_(kernel), spec_(spec), simd_(processor.simd), workers_(processor.workers) {}

  void run(Operands operands) override {
    thread_local std::array<Workspace, 4> widened;
    std::array<float*, 4> floats{};
    for (size_t i = 0; i < operands.size(); ++i) {
      const Operand& operand = spec_.operands[i];
      floats[i] = as<float>(operands[i]);
      if (operand.dtype == DType::kF32) continue;
      floats[i] = widened[i].reserve<float>(operand.elements);
      if (i == kResult) continue;
      with_elements(operand.dtype, operands[i],
                    [&](const auto* from) { convert_all(floats[i], from, operand.elements); });
    }
    multiply({floats[0], floats[1], floats[kResult], floats[kBias]});
    const Operand& result = spec_.operands[kResult];
    if (result.dtype == DType::kF32) return;
    with_elements(result.dtype, operands[kResult],
                  [&](auto* to) { convert_all(to, floats[kResult], result.elements); });
  }

 private:
  static constexpr size_t kResult = 2;
  static constexpr size_t kBias = 3;

  struct Matrices {
    const float* a;
    const float* b;
    float* result;
    const float* bias;
  };

  template <typename To, typename From>
  void convert_all(To* to, const From* from, int64_t count) {
    constexpr int64_t kPiece = 16 << 10;
    workers_.for_each(ceil_div(count, kPiece), count / 2, [&](int64_t piece) {
      const int64_t end = std::min((piece + 1) * kPiece, count);
      for (int64_t i = piece * kPiece; i < end; ++i) to[i] = convert<To>(from[i]);
    });
  }

  // Gives a as [m, k].
  const float* untransposed(const float* a) {
    if (!kernel_.transpose_a) return a;
    constexpr int64_t kBand = 32;
    thread_local Workspace memory;
    const int64_t m = kernel_.m;
    const int64_t k = kernel_.k;
    auto* to = memory.reserve<float>(m * k);
    workers_.for_each(ceil_div(k, kBand), m * k / 2, [&](int64_t band) {
      const int64_t first = band * kBand;
      simd_.moves.transpose(to + first, k, a + first * m, m, std::min(kBand, k - first), m);
    });
    return to;
  }

  void multiply(Matrices matrices) {
    const ProductLoops& loops = simd_.products;
    matrices.a = untransposed(matrices.a);
    const int64_t panels = ceil_div(kernel_.n, loops.dense_vectors * loops.lanes);
    const int64_t bands = row_bands(panels);
    const int64_t cycles = kernel_.m * kernel_.n * kernel_.k / (2 * loops.lanes);
    workers_.for_each(panels * bands, cycles, [&](int64_t task) {
      const int64_t band = task / panels;
      const int64_t panel = task % panels;
      multiply_block(matrices, cut(kernel_.m, loops.dense_rows, bands, band),
                     cut(kernel_.m, loops.dense_rows, bands, band + 1),
                     cut(kernel_.n, loops.lanes, panels, panel),
                     cut(kernel_.n, loops.lanes, panels, panel + 1));
    });
  }

  // Each band packs b again, so there are only as many as keep the threads evenly busy.
  int64_t row_bands(int64_t panels) const {
    constexpr int64_t kTasksPerThread = 4;
    constexpr int64_t kLeastRows = 48;
    if (workers_.threads() == 1) return 1;
    return std::min(ceil_div(kTasksPerThread * workers_.threads(), panels),
                    ceil_div(kernel_.m, kLeastRows));
  }

  void multiply_block(const Matrices& matrices, int64_t row, int64_t end_row, int64_t column,
                      int64_t end_column) const {
    const int64_t k = kernel_.k;
    ProductBlock block{.result = matrices.result + row * kernel_.n + column,
                       .result_stride = kernel_.n,
                       .rows = end_row - row,
                       .columns = end_column - column};
    const int64_t slices = ceil_div(k, kDenseDepth);
    for (int64_t slice = 0; slice < slices; ++slice) {
      const int64_t first = cut(k, simd_.products.lanes, slices, slice);
      block.depth = cut(k, simd_.products.lanes, slices, slice + 1) - first;
      block.b = pack(matrices.b, first, block.depth, column, block.columns);
      block.continues = slice > 0;
      if (slice == slices - 1) {
        block.bias = kernel_.bias ? matrices.bias + column : nullptr;
        block.relu = kernel_.relu;
      }
      simd_.products.dense(block, matrices.a + row * k + first, k);
    }
  }

  const float* pack(const float* b, int64_t first, int64_t depth, int64_t column,
                    int64_t columns) const {
    thread_local Workspace memory;
    const int64_t width = round_up(columns, simd_.products.lanes);
    auto* packed = memory.reserve<float>(depth * width + kPackedSlack);
    if (kernel_.transpose_b) {
      simd_.moves.transpose(packed, width, b + column * kernel_.k + first, kernel_.k, columns,
                            depth);
    } else {
      simd_.moves.copy(packed, width, b + first * kernel_.n + column, kernel_.n, depth, columns);
    }
    return packed;
  }

  const MatmulKernel& kernel_;
  const KernelSpec& spec_;
  const Simd& simd_;
  Workers& workers_;
};

}  // namespace

std::unique_ptr<Routine> prepare(const MatmulKernel& kernel, const KernelSpec& spec,
                                 Processor processor) {
  return std::make_unique<Matmul>(kernel, spec, processor);
}

}  // namespace lockstep::cpu
