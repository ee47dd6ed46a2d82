// The constants and the entry points of attention.cuh and candidates.cuh.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "devices/cuda/kernels/embedded.h"
#include "devices/cuda/kernels/product_source.h"
#include "devices/cuda/kernels/source_writer.h"

namespace lockstep::cuda {
namespace {

struct SweepShape {
  int warps = 0;
  int other = 0;
  bool by_groups = false;
  int64_t padded_width = 0;
  int64_t shared_bytes = 0;

  int threads() const { return 32 * warps; }
  int64_t own() const { return int64_t{16} * warps; }

  // The blocks that fit a multiprocessor's registers, if a thread holds that many sums and scores.
  int resident(int64_t floats) const {
    constexpr int64_t kOtherRegisters = 32;
    if (!by_groups) return 2;
    return static_cast<int>(std::max<int64_t>(65536 / threads() / (floats + kOtherRegisters), 1));
  }
};

struct SweepNeeds {
  DType dtype;
  int64_t width;
  // The result's columns are in this many slices.
  int64_t slices = 1;
  // In shared memory, for each own vector, and for each vector of one tile.
  int vectors = 1;
  int64_t floats_a_thread = 0;
  int64_t most_vectors = INT64_MAX;
  // Whether warps lack the registers for the scores of a large tile.
  bool is_crowded = false;
};

// The largest tiles that fit shared memory. Those for warps fit every GPU that Lockstep runs on.
SweepShape choose_shape(const SweepNeeds& needs, int architecture) {
  constexpr int64_t kBytesForWarps = 99 << 10;
  constexpr int64_t kBytesForGroups = 227 << 10;
  constexpr std::array<SweepShape, 6> kShapes{
      {{4, 64, true}, {4, 64}, {4, 32}, {2, 32}, {2, 16}, {1, 16}}};
  const bool is_short = needs.most_vectors <= 32;
  const bool suits_groups = architecture == kProductArchitecture && needs.dtype == DType::kBF16 &&
                            needs.width > 16 && !is_short;
  for (SweepShape shape : kShapes) {
    if (shape.by_groups ? !suits_groups : shape.other > 32 && (is_short || needs.is_crowded))
      continue;
    shape.padded_width = round_up(needs.width, (shape.by_groups ? 64 : 16) * needs.slices);
    const int64_t pitch = shape.padded_width * size_of(needs.dtype) + (shape.by_groups ? 0 : 16);
    // The last terms cover the values beside two tiles, the bias, and the tiles' alignment.
    shape.shared_bytes = needs.vectors * (shape.own() + int64_t{2} * shape.other) * pitch +
                         4 * needs.floats_a_thread * shape.threads() + int64_t{32} * shape.other +
                         (shape.by_groups ? 2048 : 1024);
    if (shape.shared_bytes <= (shape.by_groups ? kBytesForGroups : kBytesForWarps)) return shape;
  }
  throw_bug("vectors within their limits fit shared memory");
}

void write_sweep(SourceWriter& out, const SweepNeeds& needs, const SweepShape& shape, bool tf32) {
  out.line("using Element = {};", name_of(needs.dtype));
  out.line("constexpr u32 kWarps = {}, kOther = {}, kWidth = {}, kPadded = {};", shape.warps,
           shape.other, needs.width, shape.padded_width);
  out.line("constexpr bool kTf32 = {}, kByGroups = {};", tf32, shape.by_groups);
  out.line("{}{}", kSweepText, shape.by_groups ? kSweepByGroupsText : kSweepByWarpsText);
}

std::string operand_or_null(int operand) {
  return operand < 0 ? "nullptr" : fmt::format("o{}", operand);
}

}  // namespace

KernelSource write_source(const AttentionKernel& kernel, const KernelSpec& spec, int architecture) {
  using Layout = AttentionKernel;
  const AttentionRule& rule = kernel.rule;
  const int64_t rows = spec.batch.layout.row_capacity;
  const int64_t max_length = kernel.list.spec.max_length;
  // The keys' gradient keeps two sums and two sets of scores in registers.
  const SweepNeeds needs{.dtype = spec.operands[Layout::kProjections].dtype,
                         .width = kernel.head_width,
                         .vectors = 2,
                         .floats_a_thread = kernel.backward ? rule.buckets() : 0,
                         .most_vectors = max_length,
                         .is_crowded = kernel.backward && kernel.head_width > 64};
  const SweepShape shape = choose_shape(needs, architecture);
  SourceWriter out(spec);
  write_sweep(out, needs, shape, kernel.allow_tf32);
  out.line("constexpr u32 kRows = {}, kHeads = {}, kMaxLength = {}, kCapacity = {};", rows,
           rule.heads, max_length, kernel.list.capacity);
  out.line("constexpr u32 kPositionBuckets = {}, kTimeBuckets = {};", rule.position_buckets,
           rule.time_buckets);
  out.line("constexpr bool kCausal = {}, kSilu = {};", rule.causal, rule.silu);
  out.line("constexpr f32 kScale = {};", literal(rule.scale, "f32"));
  out.line("{}", kAttentionText);

  const int64_t blocks = rows * rule.heads * ceil_div(max_length, shape.own());
  const std::string sequences =
      fmt::format("{{{}, o{}, {}, {}}}", out.words_at(kernel.list.data_at), Layout::kProjections,
                  operand_or_null(kernel.bias), operand_or_null(kernel.times));
  const auto add_entry_point = [&](const char* name, int sums, const std::string& arguments) {
    out.open_entry_point(
        {fmt::format("attention_{}", name), blocks, shape.threads(), shape.shared_bytes},
        shape.resident(sums * shape.padded_width / 2 + shape.other));
    out.line("{}({}, {});", name, sequences, arguments);
    out.close();
  };
  if (!kernel.backward) {
    add_entry_point("attend", 1, fmt::format("o{}, o{}", Layout::kResult, Layout::kLogSums));
    return out.finish();
  }
  const std::string backward =
      fmt::format("{{o{}, o{}, o{}, o{}, o{}}}", Layout::kResult, Layout::kLogSums,
                  Layout::kGradient, Layout::kProjectionsGradient, Layout::kCorrections);
  add_entry_point("queries_gradient", 1, fmt::format("{}, o{}", backward, Layout::kBiasParts));
  add_entry_point("keys_gradient", 2, backward);
  if (rule.buckets() > 0) {
    out.open_entry_point("attention_bias_gradient", rule.buckets());
    out.line("add_bias_parts(o{}, o{});", Layout::kBiasGradient, Layout::kBiasParts);
    out.close();
  }
  return out.finish();
}

KernelSource write_source(const CandidateKernel& kernel, const KernelSpec& spec, int architecture) {
  using Layout = CandidateKernel;
  // A thread's sums take half as many registers.
  constexpr int64_t kWidestSlice = 256;
  const int64_t slices = ceil_div(kernel.width, kWidestSlice);
  const SweepNeeds needs{spec.operands[Layout::kKeys].dtype, kernel.width, slices};
  const SweepShape shape = choose_shape(needs, architecture);
  const int64_t own = kernel.result_rows();
  const int64_t other = kernel.backward ? kernel.queries : kernel.keys;
  SourceWriter out(spec);
  write_sweep(out, needs, shape, kernel.allow_tf32);
  out.line("constexpr u32 kSlices = {}, kOwnCapacity = {}, kParts = {}, kPartSize = {};", slices,
           own, kernel.parts, round_up(ceil_div(other, kernel.parts), shape.other));
  out.line("constexpr bool kHasLanes = {};", kernel.lanes >= 0);
  out.line("{}", kCandidatesText);
  out.open_entry_point(
      {kernel.backward ? "softmax_gradient" : "softmax",
       ceil_div(own, shape.own()) * slices * kernel.parts, shape.threads(), shape.shared_bytes},
      shape.resident(shape.padded_width / slices / 2 + shape.other));
  const auto side = [&](const char* name, int vectors, int ids, int64_t live_at) {
    out.line("const Side {}{{o{}, o{}, {}}};", name, vectors, ids, out.count_at(live_at));
  };
  side("queries", Layout::kQueries, Layout::kQueryIds, kernel.live_queries_at);
  side("keys", Layout::kKeys, Layout::kKeyIds, kernel.live_keys_at);
  constexpr int kKeyBias = Layout::kKeyBias;
  const bool is_split = kernel.parts > 1;
  const int result = is_split ? Layout::kParts : Layout::kResult;
  if (kernel.backward) {
    out.line("sweep_candidates<true>(keys, queries, {}, o{}, o{}, o{}, o{}, nullptr);",
             operand_or_null(kernel.lanes), kKeyBias, Layout::kLogSums, Layout::kGradient, result);
  } else {
    out.line("sweep_candidates<false>(queries, keys, {}, o{}, o{}, nullptr, o{}, o{} + {});",
             operand_or_null(kernel.lanes), Layout::kPositive, kKeyBias, result,
             is_split ? Layout::kParts : Layout::kLogSums,
             is_split ? kernel.parts * own * kernel.width : 0);
  }
  out.close();
  if (!is_split) return out.finish();

  out.open_entry_point("join", grid_blocks(own * kernel.width));
  out.open_grid_loop("0", std::to_string(own * kernel.width));
  out.line("join_parts<{}>(t, {}, o{}, o{}, {});", kernel.backward,
           out.count_at(kernel.live_queries_at), Layout::kParts, Layout::kResult,
           operand_or_null(kernel.backward ? -1 : Layout::kLogSums));
  out.close();
  out.close();
  return out.finish();
}

}  // namespace lockstep::cuda
