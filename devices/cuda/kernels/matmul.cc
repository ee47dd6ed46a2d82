// cuBLASLt is column-major, so it is asked for the transpose: result' = b' a'.
#include <cublasLt.h>

#include "base/error.h"
#include "devices/cuda/kernels/kernels.h"

namespace lockstep::cuda {
namespace {

constexpr uint64_t kMaxWorkspaceBytes = 32 << 20;

void check_blas(cublasStatus_t status, std::string_view action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw RunError("cuBLASLt cannot {}: {}", action, cublasLtGetStatusString(status));
}

cudaDataType_t data_type(const Operand& operand) {
  if (operand.dtype == DType::kF16) return CUDA_R_16F;
  return operand.dtype == DType::kBF16 ? CUDA_R_16BF : CUDA_R_32F;
}

cublasLtMatrixLayoutOpaque_t row_major(const Operand& operand, int64_t rows, int64_t columns) {
  cublasLtMatrixLayoutOpaque_t layout;
  check_blas(cublasLtMatrixLayoutInit(&layout, data_type(operand), columns, rows, columns),
             "describe a matrix");
  return layout;
}

template <typename Value>
void set(cublasLtMatmulDescOpaque_t& operation, cublasLtMatmulDescAttributes_t attribute,
         const Value& value) {
  check_blas(cublasLtMatmulDescSetAttribute(&operation, attribute, static_cast<const void*>(&value),
                                            sizeof value),
             "describe a matmul");
}

class Matmul final : public Kernel {
 public:
  Matmul(const Gpu& gpu, cublasLtHandle_t blas, const KernelSpec& spec)
      : blas_(blas), shape_(std::get<MatmulKernel>(spec.body)) {
    const auto& [m, n, k, transpose_a, transpose_b, epilogue, allow_tf32, live] = shape_;
    const bool relu = has_relu(epilogue);
    const Operand& a = spec.operands[MatmulKernel::kA];
    const Operand& b = spec.operands[MatmulKernel::kB];
    a_ = transpose_a ? row_major(a, k, m) : row_major(a, m, k);
    b_ = transpose_b ? row_major(b, n, k) : row_major(b, k, n);
    result_ = row_major(spec.operands[MatmulKernel::kResult], m, n);
    check_blas(cublasLtMatmulDescInit(
                   &operation_, allow_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                   CUDA_R_32F),
               "describe a matmul");
    set(operation_, CUBLASLT_MATMUL_DESC_TRANSA, transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(operation_, CUBLASLT_MATMUL_DESC_TRANSB, transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(operation_, CUBLASLT_MATMUL_DESC_EPILOGUE,
        has_bias(epilogue) ? (relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS)
                           : (relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT));
    choose_algorithm();
    if (has_gate(epilogue)) gate_ = load_generated(gpu, write_gate(shape_, spec));
    if (choice_.workspaceSize > 0) {
      workspace_ = gpu.device.allocate(static_cast<int64_t>(choice_.workspaceSize));
    }
  }

  Launch bind(std::span<std::byte* const> operands) override {
    cublasLtMatmulDescOpaque_t operation = operation_;
    if (has_bias(shape_.epilogue))
      set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands[MatmulKernel::kBias]);
    return [this, operation, a = operands[MatmulKernel::kA], b = operands[MatmulKernel::kB],
            result = operands[MatmulKernel::kResult],
            gate = gate_ ? gate_->bind(operands) : Launch()](Stream& stream) mutable {
      const float one = 1;
      const float zero = 0;
      check_blas(cublasLtMatmul(blas_, &operation, &one, b, &b_, a, &a_, &zero, result, &result_,
                                result, &result_, &choice_.algo, workspace_.get(),
                                choice_.workspaceSize, as_cuda(stream).handle()),
                 "multiply");
      if (gate) gate(stream);
    };
  }

 private:
  // The heuristic's first choice, never a timed one, so that two runs sum in the same order.
  void choose_algorithm() {
    cublasLtMatmulPreferenceOpaque_t preference;
    check_blas(cublasLtMatmulPreferenceInit(&preference), "choose an algorithm");
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check_blas(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value),
                 "choose an algorithm");
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspaceBytes);
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    int found = 0;
    check_blas(cublasLtMatmulAlgoGetHeuristic(blas_, &operation_, &b_, &a_, &result_, &result_,
                                              &preference, 1, &choice_, &found),
               "choose an algorithm");
    if (found == 0) {
      throw RunError("cuBLASLt has no algorithm for a {}x{}x{} matmul", shape_.m, shape_.n,
                     shape_.k);
    }
  }

  cublasLtHandle_t blas_;
  MatmulKernel shape_;
  cublasLtMatmulDescOpaque_t operation_{};
  cublasLtMatrixLayoutOpaque_t a_{};
  cublasLtMatrixLayoutOpaque_t b_{};
  cublasLtMatrixLayoutOpaque_t result_{};
  cublasLtMatmulHeuristicResult_t choice_{};
  Buffer workspace_;
  // Applies a gate to the result, if the epilogue has one.
  std::unique_ptr<Kernel> gate_;
};

}  // namespace

cublasLtContext* start_blas() {
  cublasLtHandle_t blas = nullptr;
  check_blas(cublasLtCreate(&blas), "start");
  return blas;
}

void stop_blas(cublasLtContext* blas) noexcept { cublasLtDestroy(blas); }

std::unique_ptr<Kernel> prepare_matmul(const Gpu& gpu, cublasLtContext* blas,
                                       const KernelSpec& spec) {
  return std::make_unique<Matmul>(gpu, blas, spec);
}

}  // namespace lockstep::cuda
