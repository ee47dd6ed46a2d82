#include "devices/cuda/kernels/product_source.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "devices/cuda/kernels/embedded.h"

namespace lockstep::cuda {
namespace {

constexpr int64_t kMultiprocessors = 132;
constexpr int64_t kLargestPlainProduct = int64_t{1} << 31;
// Split matmuls are weight gradients, which run beside other work. Fewer parts are less work in
// all, but a long sum needs every multiprocessor to read its operands.
constexpr int64_t kUsualSplitBlocks = kMultiprocessors / 3;
constexpr int64_t kStepsForEachBlock = 6;
constexpr int64_t kLineBytes = 128;
constexpr int64_t kMostRingBytes = 196 << 10;

struct Product {
  explicit Product(const KernelSpec& spec)
      : shape(std::get<MatmulKernel>(spec.body)),
        in(spec.operands[MatmulKernel::kA].dtype),
        out(spec.operands[MatmulKernel::kResult].dtype),
        transposes(in == DType::kF32 && shape.transpose_a),
        steps(ceil_div(shape.k * size_of(in), kLineBytes)) {}

  bool is_plain() const { return shape.epilogue == Epilogue::kNone && out == DType::kF32; }

  bool is_supported() const {
    const bool aligned = shape.n % 8 == 0 && (shape.transpose_a ? shape.m : shape.k) % 8 == 0 &&
                         (!shape.transpose_b || shape.k % 8 == 0);
    if (!aligned || std::max(shape.m, shape.k) < 64 || shape.m * shape.n >= int64_t{1} << 31)
      return false;
    // cuBLASLt's large 16-bit matmuls are the faster ones, unless they need a second pass.
    if (in != DType::kF32)
      return has_gate(shape.epilogue) || shape.m * shape.n * shape.k <= kLargestPlainProduct;
    return shape.allow_tf32 && (transposes ? !shape.transpose_b && is_plain() : shape.transpose_b);
  }

  int64_t stage_bytes(const ProductTiling& tiling) const {
    return (tiling.rows() + tiling.columns) * kLineBytes;
  }

  int64_t transposed_bytes(const ProductTiling& tiling) const {
    return transposes ? 2 * tiling.columns * kLineBytes : 0;
  }

  int64_t blocks(const ProductTiling& tiling) const {
    return ceil_div(shape.m, tiling.rows()) * ceil_div(shape.n, tiling.columns) * tiling.splits;
  }

  // In cycles. A step takes as long as the tensor cores or the reads from the second-level cache.
  int64_t estimated_time(const ProductTiling& tiling) const {
    const int64_t waves = ceil_div(blocks(tiling), kMultiprocessors);
    const int64_t reading = stage_bytes(tiling) / (transposes ? 32 : 40);
    const int64_t step =
        std::max(2 * tiling.groups * tiling.columns, reading) + (transposes ? 200 : 0);
    const int64_t storing = (tiling.rows() + 64) * tiling.columns * size_of(out) / 32;
    const int64_t adding = tiling.splits == 1 ? 0 : 3000 + shape.m * shape.n * tiling.splits / 600;
    return waves * (2500 + ceil_div(steps, tiling.splits) * step + storing) + adding;
  }

  MatmulKernel shape;
  DType in;
  DType out;
  bool transposes;
  int64_t steps;
};

std::string multiply_function(const Product& product, int64_t columns) {
  std::string registers;
  std::string outputs;
  for (int64_t i = 0; i < columns / 2; ++i) {
    registers += fmt::format("{}%{}", i == 0 ? "" : ", ", i);
    outputs += fmt::format("{}\"+f\"(d[{}])", i == 0 ? "" : ", ", i);
  }
  const bool tf32 = product.in == DType::kF32;
  const int64_t next = columns / 2;
  const MatmulKernel& shape = product.shape;
  const std::string rest =
      product.transposes
          ? fmt::format("{{%{}, %{}, %{}, %{}}}, %{}, 1, 1, 1", next + 1, next + 2, next + 3,
                        next + 4, next)
          : fmt::format("%{}, %{}, 1, 1, 1", next + 1, next) +
                (tf32 ? "" : fmt::format(", {:d}, {:d}", shape.transpose_a, !shape.transpose_b));
  return fmt::format(
      "LOCKSTEP_INLINE void multiply(f32 (&d)[{0}], {1} a, u64 b) {{\n"
      "  asm volatile(\"wgmma.mma_async.sync.aligned.m64n{2}k{3}.f32.{4}.{4} {{{5}}}, {6};\"\n"
      "      : {7} : \"l\"(b), {8});\n}}\n",
      next, product.transposes ? "const uint2*" : "u64", columns, tf32 ? 8 : 16,
      tf32 ? "tf32" : name_of(product.in), registers, rest, outputs,
      product.transposes ? R"("r"(a[0].x), "r"(a[0].y), "r"(a[1].x), "r"(a[1].y))" : R"("l"(a))");
}

}  // namespace

std::optional<ProductTiling> choose_tiling(const KernelSpec& spec) {
  const Product product(spec);
  if (!product.is_supported()) return std::nullopt;
  const int64_t most_blocks =
      std::clamp(product.steps / kStepsForEachBlock, kUsualSplitBlocks, kMultiprocessors);
  const int64_t most_splits = product.is_plain() ? product.steps : 1;
  const int64_t unit = product.transposes ? 32 : product.shape.transpose_b ? 8 : 64;
  ProductTiling best;
  int64_t best_time = std::numeric_limits<int64_t>::max();
  for (int64_t groups = 1; groups <= 2; ++groups) {
    // More would not fit the registers.
    const int64_t most_columns = product.transposes ? 224 : 256;
    for (int64_t columns = unit; columns <= most_columns; columns += unit) {
      for (int64_t splits = 1; splits <= most_splits; ++splits) {
        const ProductTiling tiling{groups, columns, splits};
        if (splits > 1 && product.blocks(tiling) > most_blocks) break;
        if (product.estimated_time(tiling) >= best_time) continue;
        best = tiling;
        best_time = product.estimated_time(tiling);
      }
    }
  }
  best.stages = std::clamp<int64_t>(
      ceil_div(product.steps, best.splits), 2,
      std::min<int64_t>(
          (kMostRingBytes - product.transposed_bytes(best)) / product.stage_bytes(best), 6));
  return best;
}

ProductSource write_product(const KernelSpec& spec, const ProductTiling& tiling) {
  const Product product(spec);
  const MatmulKernel& shape = product.shape;
  std::string text = fmt::format(
      "using In = {};\nusing Out = {};\n"
      "constexpr u32 kM = {}, kN = {}, kK = {}, kGroups = {}, kTileN = {}, kSplits = {};\n"
      "constexpr u32 kStages = {}, kStageBytes = {};\n"
      "constexpr bool kAAlongK = {}, kBAlongK = {};\n"
      "constexpr bool kBias = {}, kRelu = {}, kGated = {}, kSumsColumns = {};\n",
      name_of(product.in), name_of(product.out), shape.m, shape.n, shape.k, tiling.groups,
      tiling.columns, tiling.splits, tiling.stages, product.stage_bytes(tiling), !shape.transpose_a,
      shape.transpose_b, has_bias(shape.epilogue), has_relu(shape.epilogue),
      has_gate(shape.epilogue), shape.epilogue == Epilogue::kGateAndSums);
  text += fmt::format("#define LOCKSTEP_PAIR \"{}x2\"\n#define LOCKSTEP_RELU \"{}\"\n",
                      product.out == DType::kF16 ? "f16" : "bf16",
                      has_relu(shape.epilogue) ? "relu." : "");
  text += multiply_function(product, tiling.columns) + kProductText;
  text += product.transposes ? kTransposedProductText : kCopiedProductText;
  if (tiling.splits > 1) {
    text +=
        "extern \"C\" __global__ void add_parts(const f32* parts, f32* result) {\n"
        "  add_splits(parts, result);\n}\n";
  }
  // The kernel aligns the ring to 1024 bytes.
  return {.text = text,
          .tiling = tiling,
          .blocks = product.blocks(tiling),
          .threads = 128 * tiling.groups + 32,
          .shared_bytes = tiling.stages * product.stage_bytes(tiling) +
                          product.transposed_bytes(tiling) + 1024};
}

}  // namespace lockstep::cuda
