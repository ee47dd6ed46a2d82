// The small kernels of sequences and ranking.
#include <fmt/ranges.h>

#include "devices/cuda/kernels/embedded.h"
#include "devices/cuda/kernels/source_writer.h"
#include "devices/math/index_recipe.h"

namespace lockstep::cuda {

KernelSource write_source(const IndexKernel& kernel, const KernelSpec& spec) {
  const IndexRecipe recipe(kernel, spec);
  const int64_t count = spec.operands[IndexKernel::kResult].elements;
  SourceWriter out(spec);
  out.line("{}", kIndexText);
  out.open_entry_point(
      "list_index",
      grid_blocks(recipe.by_token ? std::max(32 * spec.batch.layout.row_capacity, count / 8)
                                  : count));
  out.line("const m::Indexer indexer{{m::Indexer::What({}), {}, {}, {}, {}, {}U}};",
           static_cast<int>(kernel.what), out.words_at(kernel.list.data_at),
           out.words_at(recipe.offsets_at), out.words_at(recipe.words_at),
           kernel.ids < 0 ? "nullptr" : fmt::format("o{} + {}", kernel.ids, recipe.first_id),
           fmt::join(recipe.numbers, "U, "));
  out.line("const u32 count = {};", out.count_at(recipe.live_at));
  out.open_grid_loop(recipe.by_token ? "count" : "0", std::to_string(count));
  out.line("o{}[t] = t < count ? indexer.of_element(t, count) : ~0U;", IndexKernel::kResult);
  out.close();
  if (recipe.by_token) {
    // A warp for each row.
    out.open_grid_loop("0", "32ULL * live");
    out.line(
        "const u32 row = t / 32, first = indexer.list[row], length = indexer.list[row + 1] - "
        "first;");
    out.line("#pragma unroll 4");
    out.line(
        "for (u32 at = t % 32; at < length; at += 32) o{}[first + at] = indexer.of_token(row, at, "
        "length);",
        IndexKernel::kResult);
    out.close();
  }
  out.close();
  return out.finish();
}

// Several lanes of a warp share each vector of the result, and take its terms in turn.
KernelSource write_source(const SegmentKernel& kernel, const KernelSpec& spec) {
  const int64_t vector = std::min<int64_t>(4, kernel.width & -kernel.width);
  const int64_t across = kernel.width / vector;
  const int lanes = kernel.op.by_position || across < 4 ? 8 : 4;
  const int64_t threads = spec.operands[SegmentKernel::kResult].elements / vector * lanes;
  const std::string_view combine = name_of(combiner_of(kernel.op.reduction));
  SourceWriter out(spec);
  out.open_entry_point("reduce_tokens", grid_blocks(threads));
  out.line("const u32* starts = {};", out.words_at(kernel.list.data_at));
  out.open_grid_loop("0", std::to_string(threads));
  out.line("const u32 lane = t % {0}, column = t / {0} % {1} * {2}, own = t / {0} / {1};", lanes,
           across, vector);
  out.line("const u32 terms = {};",
           kernel.op.by_position ? "live" : "starts[own + 1] - starts[own]");
  const std::string identity = literal(identity_of(kernel.op.reduction), "f32");
  out.line("f32 total[{}];", vector);
  out.line("fill(total, {});", identity);
  out.line("#pragma unroll 4");
  out.open("for (u32 term = lane; term < terms; term += {})", lanes);
  out.line("const u32 token = {};",
           kernel.op.by_position ? "starts[term] + own" : "starts[own] + term");
  out.line("f32 x[{}];", vector);
  out.line("fill(x, {});", identity);
  out.line("if ({}) load(x, o{} + (u64)token * {} + column);",
           kernel.op.by_position ? "token < starts[term + 1]" : "true", SegmentKernel::kTokens,
           kernel.width);
  out.line("for (int v = 0; v < {}; ++v) total[v] = m::{}(total[v], x[v]);", vector, combine);
  out.close();
  out.open("for (int v = 0; v < {}; ++v)", vector);
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    out.line("total[v] = m::{}(total[v], __shfl_xor_sync(lane_mask<{}>(), total[v], {}));", combine,
             lanes, distance);
  }
  out.close();
  out.line("if (terms == 0) fill(total, 0);");
  out.line("if (lane == 0) store(o{} + (u64)own * {} + column, total);", SegmentKernel::kResult,
           kernel.width);
  out.close();
  out.close();
  return out.finish();
}

KernelSource write_source(const RankKernel& kernel, const KernelSpec& spec) {
  const int64_t threads = kernel.rows * kernel.lanes;
  SourceWriter out(spec);
  out.line("{}", kRankText);
  out.open_entry_point("rank_items", grid_blocks(threads));
  out.line("using lockstep::RankedItem;");
  out.open_grid_loop("0", std::to_string(threads));
  out.line(
      "lockstep::rank_lane({{o0, o1, o2, o3, (RankedItem*)o4, o5, (RankedItem*)o6}}, t / {0}, t % "
      "{0}, {1}, {0}, {2});",
      kernel.lanes, kernel.columns, kernel.top);
  out.close();
  out.close();
  return out.finish();
}

}  // namespace lockstep::cuda
