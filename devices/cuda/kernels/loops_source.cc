// A block runs all the stages of one tile, and keeps its scratch in shared memory.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "devices/cuda/kernels/source_writer.h"

namespace lockstep::cuda {
namespace {

// What the block has touched since its last barrier.
class Hazards {
 public:
  // Returns whether a barrier must come before the stage.
  bool admit(const Stage& stage) {
    bool conflict = false;
    for (const Load& load : stage.loads) conflict |= written_.contains(key(load.at));
    for (const Store& store : stage.stores) conflict |= read_.contains(key(store.at));
    if (conflict) *this = {};
    for (const Load& load : stage.loads) read_.insert(key(load.at));
    for (const Store& store : stage.stores) written_.insert(key(store.at));
    return conflict;
  }

 private:
  using Key = std::pair<bool, int>;
  static Key key(const Access& at) { return {at.scratch, at.operand}; }

  std::set<Key> read_;
  std::set<Key> written_;
};

// Rows, and places within a tile, are counted in 32 bits. Only a row's address has 64.
void require_short_indices(const LoopGroup& group, Stage stage) {
  constexpr int64_t kEnd = int64_t{1} << 32;
  bool fits =
      group.rows < kEnd && element_count(stage.dims) / group.rows * group.tile_rows < kEnd / 2;
  stage.for_each_access([&](const Access& at) {
    int64_t reach = 0;
    for (int axis = 1; axis < stage.rank(); ++axis)
      reach += at.strides[axis] * (stage.dims[axis] - 1);
    fits = fits && reach < kEnd / 2 && (at.strides[0] > 0 || at.offset + reach < kEnd);
  });
  if (fits) return;
  throw InputError(
      "a GPU cannot loop over {} elements, since its limits are 2^32 rows and 2^31 elements in a "
      "row or a sum; make the tensor smaller, or use --device cpu",
      fmt::join(stage.dims, " x "));
}

void write_group(SourceWriter& out, const LoopGroup& group, int64_t first_block) {
  out.open("if (blockIdx.x < {})", first_block + group.tiles());
  // Rows go from the last, which the matmul before has left in the cache.
  if (group.live_at) {
    out.line("const u32 tile = {} - blockIdx.x;", first_block + group.tiles() - 1);
  } else {
    out.line("const u32 tile = blockIdx.x - {};", first_block);
  }
  out.line("const u32 first_row = tile * {};", group.tile_rows);
  if (group.live_at > 0) out.line("const u32 live = {};", out.count_at(*group.live_at));
  int64_t used = 0;
  for (size_t i = 0; i < group.scratch.size(); ++i) {
    out.line("{0}* const s{1} = ({0}*)(scratch + {2});", name_of(group.scratch[i].dtype), i, used);
    used += group.scratch[i].row_bytes() * group.tile_rows;
  }
  Hazards hazards;
  int64_t first_thread = 0;
  for (const Stage& stage : group.stages) {
    require_short_indices(group, stage);
    if (hazards.admit(stage)) out.line("__syncthreads();");
    if (!write_slice_product(out, group, stage)) write_stage(out, group, stage, first_thread);
  }
  out.line("return;");
  out.close();
}

}  // namespace

KernelSource write_source(const LoopsKernel& kernel, const KernelSpec& spec) {
  int64_t blocks = 0;
  int64_t bytes = 0;
  for (const LoopGroup& group : kernel.groups) {
    blocks += group.tiles();
    bytes = std::max(bytes, group.tile_rows * group.scratch_row_bytes());
  }
  SourceWriter out(spec);
  out.open_entry_point(kernel.groups[0].live_at ? "rows" : "loops", blocks);
  if (bytes > 0) out.line("__shared__ __align__(16) u8 scratch[{}];", bytes);
  int64_t first_block = 0;
  for (const LoopGroup& group : kernel.groups) {
    write_group(out, group, first_block);
    first_block += group.tiles();
  }
  out.close();
  return out.finish();
}

}  // namespace lockstep::cuda
