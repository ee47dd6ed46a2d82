// Matmuls of any precision are summed in f32.
#include <algorithm>
#include <array>
#include <utility>

#include "devices/cpu/kernels/product.h"
#include "devices/cpu/kernels/workspace.h"

namespace lockstep::cpu {
namespace {

template <typename To, typename From>
void convert_all(Workers& workers, To* to, const From* from, int64_t count) {
  constexpr int64_t kPiece = 16 << 10;
  workers.for_each(ceil_div(count, kPiece), count / 2, [&](int64_t piece) {
    const int64_t end = std::min((piece + 1) * kPiece, count);
    for (int64_t i = piece * kPiece; i < end; ++i) to[i] = convert<To>(from[i]);
  });
}

}  // namespace

Routine prepare(const MatmulKernel& kernel, const KernelSpec& spec, Processor processor) {
  return [&kernel, &spec, processor](Operands operands) {
    thread_local std::array<Workspace, 4> widened;
    std::array<float*, 4> floats{};
    for (size_t i = 0; i < operands.size() - (kernel.live < 0 ? 0 : 1); ++i) {
      const Operand& operand = spec.operands[i];
      floats[i] = as<float>(operands[i]);
      if (operand.dtype == DType::kF32) continue;
      floats[i] = widened[i].reserve<float>(operand.elements);
      if (i == MatmulKernel::kResult) continue;
      with_elements(operand.dtype, operands[i], [&](const auto* from) {
        convert_all(processor.workers, floats[i], from, operand.elements);
      });
    }
    const Strided a = kernel.transpose_a ? Strided{floats[MatmulKernel::kA], 1, kernel.m}
                                         : Strided{floats[MatmulKernel::kA], kernel.k, 1};
    const Strided b = kernel.transpose_b ? Strided{floats[MatmulKernel::kB], kernel.k, 1}
                                         : Strided{floats[MatmulKernel::kB], 1, kernel.n};
    int64_t m = kernel.m;
    int64_t k = kernel.k;
    // Nothing on a CPU reads past the live tokens.
    if (kernel.live >= 0) (kernel.transpose_a ? k : m) = *as<int64_t>(operands[kernel.live]);
    if (k == 0) std::fill_n(floats[MatmulKernel::kResult], std::exchange(m, 0) * kernel.n, 0);
    multiply({a, b, m, kernel.n, k, floats[MatmulKernel::kResult], floats[MatmulKernel::kBias],
              has_relu(kernel.epilogue)},
             processor);
    const Operand& result = spec.operands[MatmulKernel::kResult];
    if (result.dtype == DType::kF32) return;
    with_elements(result.dtype, operands[MatmulKernel::kResult], [&](auto* to) {
      convert_all(processor.workers, to, floats[MatmulKernel::kResult], result.elements);
    });
  };
}

}  // namespace lockstep::cpu
