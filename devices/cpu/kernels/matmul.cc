#include <cblas.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "core/error.h"
#include "devices/cpu/kernels/kernels.h"
#include "devices/cpu/kernels/vector_ops.h"

namespace lockstep::cpu {
namespace {

void multiply(const MatmulKernel& shape, const float* a, const float* b, float* result) {
  const auto m = static_cast<int>(shape.m);
  const auto n = static_cast<int>(shape.n);
  const auto k = static_cast<int>(shape.k);
  cblas_sgemm(CblasRowMajor, shape.transpose_a ? CblasTrans : CblasNoTrans,
              shape.transpose_b ? CblasTrans : CblasNoTrans, m, n, k, 1, a,
              shape.transpose_a ? m : k, b, shape.transpose_b ? k : n, 0, result, n);
}

// Some builds of OpenBLAS pick kernels that miscompute on newer processors.
void start_blas() {
  openblas_set_num_threads(1);
  constexpr int kSide = 112;
  std::vector<float> a(size_t{kSide} * kSide);
  std::vector<float> result(a.size());
  for (size_t i = 0; i < a.size(); ++i) a[i] = static_cast<float>(i % 13) - 6;
  multiply({kSide, kSide, kSide}, a.data(), a.data(), result.data());
  for (int i = 0; i < kSide; ++i) {
    const int j = i * 5 % kSide;
    float exact = 0;
    for (int k = 0; k < kSide; ++k) exact += a[i * kSide + k] * a[k * kSide + j];
    if (result[i * kSide + j] != exact) {
      throw InputError(
          "OpenBLAS's {} kernels multiply wrongly on this processor; upgrade OpenBLAS, or set "
          "OPENBLAS_CORETYPE=Haswell",
          openblas_get_corename());
    }
  }
}

class Matmul final : public Routine {
 public:
  Matmul(const MatmulKernel& kernel, const KernelSpec& spec) : kernel_(kernel) {
    static std::once_flag started;
    std::call_once(started, start_blas);
    for (const Operand& operand : spec.operands) {
      widened_.emplace_back(operand.dtype == DType::kBF16 ? operand.elements : 0);
    }
  }

  void run(Operands operands) override {
    std::vector<float>& wide_result = widened_[kResult];
    float* result = wide_result.empty() ? as<float>(operands[kResult]) : wide_result.data();
    multiply(kernel_, floats(operands, 0), floats(operands, 1), result);
    finish_rows(result, kernel_.m, kernel_.n, kernel_.bias ? floats(operands, kBias) : nullptr,
                kernel_.relu);
    std::transform(wide_result.begin(), wide_result.end(), as<math::BFloat16>(operands[kResult]),
                   [](float value) { return math::BFloat16(value); });
  }

 private:
  static constexpr int kResult = 2;
  static constexpr int kBias = 3;

  const float* floats(Operands operands, int index) {
    std::vector<float>& wide = widened_[index];
    if (wide.empty()) return as<float>(operands[index]);
    std::copy_n(as<math::BFloat16>(operands[index]), wide.size(), wide.begin());
    return wide.data();
  }

  const MatmulKernel& kernel_;
  // An f32 copy of each BF16 operand.
  std::vector<std::vector<float>> widened_;
};

}  // namespace

std::unique_ptr<Routine> prepare(const MatmulKernel& kernel, const KernelSpec& spec) {
  return std::make_unique<Matmul>(kernel, spec);
}

}  // namespace lockstep::cpu
