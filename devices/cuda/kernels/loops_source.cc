// A block runs all the stages of one tile, and keeps its scratch in shared memory.
#include <algorithm>
#include <set>

#include "devices/cuda/kernels/slice_product.h"
#include "devices/cuda/kernels/stage_writer.h"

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

void write_group(SourceWriter& out, const LoopGroup& group, int64_t first_block) {
  out.open("if (blockIdx.x < {})", first_block + group.tiles());
  out.line("const u32 tile = blockIdx.x - {}, first_row = tile * {};", first_block,
           group.tile_rows);
  int64_t used = 0;
  for (size_t i = 0; i < group.scratch.size(); ++i) {
    out.line("{0}* const s{1} = ({0}*)(scratch + {2});", name_of(group.scratch[i].dtype), i, used);
    used += group.scratch[i].row_bytes() * group.tile_rows;
  }
  Hazards hazards;
  int64_t first_thread = 0;
  for (const Stage& stage : group.stages) {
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
  out.open_entry_point(kernel.groups[0].batched ? "rows" : "loops", blocks);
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
