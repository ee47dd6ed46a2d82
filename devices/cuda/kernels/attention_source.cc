// The constants and the entry points of attention.cuh and candidates.cuh.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "devices/cuda/kernels/embedded.h"
#include "devices/cuda/kernels/source_writer.h"

namespace lockstep::cuda {
namespace {

struct SweepShape {
  int warps = 0;
  int other = 0;
  int64_t shared_bytes = 0;

  int threads() const { return 32 * warps; }
  int64_t own() const { return int64_t{16} * warps; }
};

// What a block keeps in shared memory.
struct SweepNeeds {
  DType dtype;
  int64_t padded_width;
  // For each own vector, and for each vector of one tile.
  int vectors;
  int64_t floats_a_thread;
  int most_other;
};

// The largest tiles that fit the shared memory of every GPU that Lockstep runs on.
SweepShape choose_shape(const SweepNeeds& needs) {
  constexpr int64_t kSharedBytes = 99 << 10;
  constexpr std::array<SweepShape, 5> kShapes{{{4, 64}, {4, 32}, {2, 32}, {2, 16}, {1, 16}}};
  const int64_t pitch = needs.padded_width * size_of(needs.dtype) + 16;
  for (SweepShape shape : kShapes) {
    // The last term covers the values beside two tiles, and the bias.
    shape.shared_bytes = needs.vectors * (shape.own() + int64_t{2} * shape.other) * pitch +
                         4 * needs.floats_a_thread * shape.threads() + int64_t{32} * shape.other +
                         1024;
    if (shape.other <= needs.most_other && shape.shared_bytes <= kSharedBytes) return shape;
  }
  throw_bug("vectors within their limits fit shared memory");
}

void write_shape(SourceWriter& out, const SweepNeeds& needs, const SweepShape& shape, int64_t width,
                 bool tf32) {
  out.line("using Element = {};", name_of(needs.dtype));
  out.line("constexpr u32 kWarps = {}, kOther = {}, kWidth = {}, kPadded = {};", shape.warps,
           shape.other, width, needs.padded_width);
  out.line("constexpr bool kTf32 = {};", tf32);
}

std::string operand_or_null(int operand) {
  return operand < 0 ? "nullptr" : fmt::format("o{}", operand);
}

}  // namespace

KernelSource write_source(const AttentionKernel& kernel, const KernelSpec& spec) {
  using Layout = AttentionKernel;
  const AttentionRule& rule = kernel.rule;
  const int64_t rows = spec.batch.layout.row_capacity;
  const int64_t max_length = kernel.list.spec.max_length;
  // The keys' gradient keeps two sums and two sets of scores in registers.
  const bool is_crowded = kernel.backward && kernel.head_width > 64;
  const SweepNeeds needs{spec.operands[Layout::kProjections].dtype, round_up(kernel.head_width, 16),
                         2, kernel.backward ? rule.buckets() : 0,
                         is_crowded || max_length <= 32 ? 32 : 64};
  const SweepShape shape = choose_shape(needs);
  SourceWriter out(spec);
  write_shape(out, needs, shape, kernel.head_width, kernel.allow_tf32);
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
  const auto add_entry_point = [&](const char* name, const std::string& arguments) {
    out.open_entry_point(
        {fmt::format("attention_{}", name), blocks, shape.threads(), shape.shared_bytes}, 2);
    out.line("{}({}, {});", name, sequences, arguments);
    out.close();
  };
  if (!kernel.backward) {
    add_entry_point("attend", fmt::format("o{}, o{}", Layout::kResult, Layout::kLogSums));
    return out.finish();
  }
  const std::string backward =
      fmt::format("{{o{}, o{}, o{}, o{}, o{}}}", Layout::kResult, Layout::kLogSums,
                  Layout::kGradient, Layout::kProjectionsGradient, Layout::kCorrections);
  add_entry_point("queries_gradient", fmt::format("{}, o{}", backward, Layout::kBiasParts));
  add_entry_point("keys_gradient", backward);
  if (rule.buckets() > 0) {
    out.open_entry_point("attention_bias_gradient", rule.buckets());
    out.line("add_bias_parts(o{}, o{});", Layout::kBiasGradient, Layout::kBiasParts);
    out.close();
  }
  return out.finish();
}

KernelSource write_source(const CandidateKernel& kernel, const KernelSpec& spec) {
  using Layout = CandidateKernel;
  // A thread's sums take half as many registers.
  constexpr int64_t kWidestSlice = 256;
  const int64_t slices = ceil_div(kernel.width, kWidestSlice);
  const SweepNeeds needs{spec.operands[Layout::kKeys].dtype, round_up(kernel.width, 16 * slices), 1,
                         0, 64};
  const SweepShape shape = choose_shape(needs);
  const int64_t own = kernel.result_rows();
  const int64_t other = kernel.backward ? kernel.queries : kernel.keys;
  SourceWriter out(spec);
  write_shape(out, needs, shape, kernel.width, kernel.allow_tf32);
  out.line("constexpr u32 kSlices = {}, kOwnCapacity = {}, kParts = {}, kPartSize = {};", slices,
           own, kernel.parts, round_up(ceil_div(other, kernel.parts), shape.other));
  out.line("constexpr bool kHasLanes = {};", kernel.lanes >= 0);
  out.line("{}", kCandidatesText);
  out.open_entry_point(
      {kernel.backward ? "softmax_gradient" : "softmax",
       ceil_div(own, shape.own()) * slices * kernel.parts, shape.threads(), shape.shared_bytes},
      2);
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
