// The kernels that list a batch's ids and update their rows.
#include <algorithm>

#include "devices/cuda/kernels/source_writer.h"

namespace lockstep::cuda {
namespace {

using Layout = UpdateRowsKernel;

// The number of distinct ids is known only on the device, so a fixed grid strides over them.
constexpr int64_t kMaxBlocks = 4096;

int64_t blocks_for(int64_t threads) {
  return std::min(ceil_div(threads, kBlockThreads), kMaxBlocks);
}

void open_grid_loop(SourceWriter& out, const std::string& begin, const std::string& end) {
  out.open("for (u64 t = {0} + blockIdx.x * {1} + threadIdx.x; t < {2}; t += gridDim.x * {1})",
           begin, kBlockThreads, end);
}

// The entry for `id`, of the kernel's bag number `bag` in `row`. It opens with a condition.
std::string entry_text(SourceWriter& out, const RowEntriesKernel& kernel) {
  std::vector<int64_t> skipped;
  skipped.reserve(kernel.bags.size());
  for (const BagSource& bag : kernel.bags)
    skipped.push_back(bag.trains_padding ? -1 : bag.padding_id);
  return fmt::format("id == {} ? kEmptyEntry : (u64)({} + id) << 32 | ({} + row * {} + bag)",
                     out.element_of(skipped, "bag"),
                     out.bag_field(kernel.bags, &BagSource::first_row, "bag"),
                     kernel.first_gradient_row, kernel.bags.size());
}

// Threads take vectors of a row, so that narrow rows share a warp. The sorted entries are cut into
// pieces; what a run has beyond its first piece is summed a piece at a time beforehand, so that no
// thread walks all of a hot id's entries.
struct RowSplit {
  RowSplit(int64_t width, int64_t gradient_rows)
      : width(width),
        vector(std::min<int64_t>(4, width & -width)),
        threads(width / vector),
        batch(std::min<int64_t>(32 / vector, 16)),
        piece(gradient_rows > 1 << 16 ? 32 : 16) {}

  int64_t width;
  int64_t vector;
  int64_t threads;
  // Rows that a thread has in flight.
  int64_t batch;
  int64_t piece;
};

void write_gradient_address(SourceWriter& out, const RowSplit& split) {
  out.line("const u32 column = (u32)(t % {}) * {};", split.threads, split.vector);
  out.line(
      "const auto gradient_of = [&](u32 at) {{ return o{} + (u64)(u32)o{}[at] * {} + column; }};",
      Layout::kGradient, Layout::kEntries, split.width);
  out.line("f32 total[{}] = {{}};", split.vector);
}

void write_piece_sums(SourceWriter& out, const RowSplit& split, int64_t pieces) {
  const int64_t entries = out.spec().operands[Layout::kEntries].elements;
  out.open_entry_point("sum_pieces", blocks_for(pieces * split.threads));
  open_grid_loop(out, "0", std::to_string(pieces * split.threads));
  out.line("const u32 piece = t / {} + 1, first = piece * {};", split.threads, split.piece);
  out.line("const auto row_at = [&](u32 at) {{ return (u32)((u64)o{}[min(at, {})] >> 32); }};",
           Layout::kEntries, entries - 1);
  out.line("const u32 row = row_at(first);");
  out.line("if (row == ~0U || row != row_at(first - 1)) continue;");
  out.line("u32 end = first + 1;");
  out.line("#pragma unroll");
  out.line("for (u32 i = 1; i < {}; ++i) end += row_at(first + i) == row;", split.piece);
  write_gradient_address(out, split);
  out.line("add_rows<{}>(total, first, min(end, {}), gradient_of);", split.batch, entries);
  out.line("store(workspace + (u64)piece * {} + column, total);", split.width);
  out.close();
  out.close();
}

void write_run_sum(SourceWriter& out, const RowSplit& split) {
  out.line("const u32 next_piece = begin / {} + 1;", split.piece);
  out.line("add_from(total, gradient_of(begin));");
  out.line("const u32 piece_end = min(end, next_piece * {});", split.piece);
  // Most runs are short, and should not pay for a whole batch.
  out.line("add_rows<3>(total, begin + 1, min(piece_end, begin + 4), gradient_of);");
  out.line("add_rows<{}>(total, begin + 4, piece_end, gradient_of);", split.batch);
  out.line("const auto piece_sum = [&](u32 at) {{ return workspace + (u64)at * {} + column; }};",
           split.width);
  out.line("add_rows<{0}>(total, next_piece, (end + {1} - 1) / {1}, piece_sum);", split.batch,
           split.piece);
}

void write_update(SourceWriter& out, const UpdateRowsKernel& kernel, const RowSplit& split) {
  const std::vector<Operand>& operands = out.spec().operands;
  const int last_argument = static_cast<int>(operands.size()) - (kernel.gated ? 2 : 1);
  out.open_entry_point("update_rows",
                       blocks_for(operands[Layout::kEntries].elements * split.threads));
  if (kernel.gated) out.line("if (*o{} == 0) return;", operands.size() - 1);
  out.line("const u32* bounds = o{0} + 1, runs = max(*o{0}, 1U) - 1;", Layout::kRuns);
  open_grid_loop(out, "0", fmt::format("(u64)runs * {}", split.threads));
  out.line("const u32 run = t / {}, begin = bounds[run], end = bounds[run + 1];", split.threads);
  write_gradient_address(out, split);
  out.line("const u64 place = ((u64)o{}[begin] >> 32) * {} + column;", Layout::kEntries,
           split.width);
  std::vector<std::string> arguments{"total[v]"};
  for (int i = 0; i < kernel.states; ++i) {
    out.line("f32 x{0}[{1}], y{0}[{1}];", i, split.vector);
    if (!kernel.clears) out.line("load(x{}, o{} + place);", i, Layout::kFirstState + i);
    arguments.push_back(kernel.clears ? "0.0F" : fmt::format("x{}[v]", i));
  }
  for (int i = Layout::kFirstState + kernel.states; i <= last_argument; ++i) {
    arguments.push_back(fmt::format("*o{}", i));
  }
  write_run_sum(out, split);
  out.line("#pragma unroll");
  out.open("for (int v = 0; v < {}; ++v)", split.vector);
  const std::vector<std::string> results = out.evaluate(kernel.rule, arguments, "f32");
  for (int i = 0; i < kernel.states; ++i) out.line("y{}[v] = {};", i, results[i]);
  out.close();
  for (int i = 0; i < kernel.states; ++i) {
    out.line("store(o{} + place, y{});", Layout::kFirstState + i, i);
  }
  out.close();
  out.close();
}

void write_clear(SourceWriter& out, const UpdateRowsKernel& kernel) {
  const int64_t elements = out.spec().operands[Layout::kFirstState].elements;
  out.open_entry_point("clear_rows", blocks_for(elements));
  open_grid_loop(out, "0", std::to_string(elements));
  for (int i = 0; i < kernel.states; ++i) out.line("o{}[t] = 0;", Layout::kFirstState + i);
  out.close();
  out.close();
}

}  // namespace

KernelSource write_source(const RowEntriesKernel& kernel, const KernelSpec& spec) {
  const BatchAccess& batch = spec.batch;
  std::vector<int64_t> one_id_bags;
  std::vector<int64_t> bag_of_slot(batch.ragged_slots, -1);
  for (int64_t bag = 0; bag < std::ssize(kernel.bags); ++bag) {
    if (kernel.bags[bag].ragged) {
      bag_of_slot[kernel.bags[bag].column] = bag;
    } else {
      one_id_bags.push_back(bag);
    }
  }
  const int64_t one_id_entries = batch.layout.row_capacity * std::ssize(one_id_bags);
  const int64_t entries = spec.operands[0].elements;
  SourceWriter out(spec);
  out.open_entry_point("list_ids", blocks_for(entries));
  if (!one_id_bags.empty()) {
    open_grid_loop(out, "0", std::to_string(one_id_entries));
    out.line("const u32 row = (u32)t / {0}, place = (u32)t % {0}, bag = {1};", one_id_bags.size(),
             out.element_of(one_id_bags, "place"));
    out.line("const u32 id = ids[row * {} + {}];", batch.id_columns,
             out.bag_field(kernel.bags, &BagSource::column, "bag"));
    out.line("o0[t] = row >= live || {};", entry_text(out, kernel));
    out.close();
  }
  if (entries > one_id_entries) {
    out.line("const u32 bags = live * {};", batch.ragged_slots);
    open_grid_loop(out, "0", "bags");
    out.line("const u32 row = (u32)t / {0}, slot = (u32)t % {0}, bag = {1};", batch.ragged_slots,
             out.element_of(bag_of_slot, "slot"));
    out.open("for (u32 at = offsets[t], end = offsets[t + 1]; at < end; ++at)");
    out.line("const u32 id = ragged_ids[at];");
    out.line("o0[{} + at] = bag == ~0U || {};", one_id_entries, entry_text(out, kernel));
    out.close();
    out.close();
    open_grid_loop(out, fmt::format("{} + (bags > 0 ? offsets[bags] : 0)", one_id_entries),
                   std::to_string(entries));
    out.line("o0[t] = kEmptyEntry;");
    out.close();
  }
  out.close();
  return out.finish();
}

KernelSource write_source(const UpdateRowsKernel& kernel, const KernelSpec& spec) {
  const RowSplit split(kernel.width, spec.operands[Layout::kGradient].elements / kernel.width);
  const int64_t pieces = ceil_div(spec.operands[Layout::kEntries].elements, split.piece);
  SourceWriter out(spec);
  if (kernel.clears) write_clear(out, kernel);
  if (pieces > 1) write_piece_sums(out, split, pieces - 1);
  write_update(out, kernel, split);
  return out.finish(pieces * kernel.width * size_of(DType::kF32));
}

}  // namespace lockstep::cuda
