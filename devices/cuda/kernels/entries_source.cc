// The kernel that lists a batch's ids.
#include <algorithm>
#include <bit>

#include "devices/cuda/kernels/source_writer.h"

namespace lockstep::cuda {
namespace {

// Writes entry number `place` for `id`, of the kernel's bag number `bag` in `row`.
void write_entry(SourceWriter& out, const RowEntriesKernel& kernel, const char* is_empty,
                 const std::string& weight) {
  const auto skipped = map_each(
      kernel.bags, [](const BagSource& bag) { return bag.trains_padding ? -1 : bag.padding_id; });
  out.line("u32 source = {} + row * {} + bag;", kernel.first_gradient_row, kernel.bags.size());
  if (kernel.sources >= 0) {
    out.line("o{}[place] = (u64)__float_as_uint({}) << 32 | source;", kernel.sources, weight);
    out.line("source = {} + place;", kernel.first_entry);
  }
  out.line("o{}[place] = {} || id == {} ? kEmptyEntry : (u64)({} + id) << 32 | source;",
           RowEntriesKernel::kEntries, is_empty, out.element_of(skipped, "bag"),
           out.bag_field(kernel.bags, &BagSource::first_row, "bag"));
}

// Gives the place of the first entry that it writes. Its entries are the last.
int64_t write_lists(SourceWriter& out, const RowEntriesKernel& kernel) {
  const KernelSpec& spec = out.spec();
  int64_t first_place = spec.operands[RowEntriesKernel::kEntries].elements;
  for (const int list : kernel.lists) first_place -= spec.operands[list].elements;
  const int64_t first_source =
      kernel.first_gradient_row + spec.batch.layout.row_capacity * std::ssize(kernel.bags);
  int64_t before = 0;
  for (const int list : kernel.lists) {
    out.open_grid_loop("0", std::to_string(spec.operands[list].elements));
    out.line("const u32 place = {} + t, row = o{}[t];", first_place + before, list);
    out.line("u32 source = {} + t;", first_source + before);
    if (kernel.sources >= 0) {
      out.line("o{}[place] = (u64)__float_as_uint(1.0F) << 32 | source;", kernel.sources);
      out.line("source = {} + place;", kernel.first_entry);
    }
    out.line("o{}[place] = row == ~0U ? kEmptyEntry : (u64)row << 32 | source;",
             RowEntriesKernel::kEntries);
    out.close();
    before += spec.operands[list].elements;
  }
  return first_place;
}

void write_ragged(SourceWriter& out, const RowEntriesKernel& kernel, int64_t first_place,
                  int64_t end) {
  const BatchAccess& batch = out.spec().batch;
  std::vector<int64_t> bag_of_slot(batch.ragged_slots, -1);
  for (int64_t bag = 0; bag < std::ssize(kernel.bags); ++bag) {
    if (kernel.bags[bag].ragged) bag_of_slot[kernel.bags[bag].column] = bag;
  }
  out.line("const u32 bags = live * {};", batch.ragged_slots);
  // A bag gets about as many threads as it has ids.
  const auto lanes = std::bit_floor<uint64_t>(std::clamp<int64_t>(
      (end - first_place) / (batch.layout.row_capacity * batch.ragged_slots), 1, 32));
  out.open_grid_loop("0", fmt::format("(u64)bags * {}", lanes));
  out.line("const u32 number = t / {};", lanes);
  out.line("const u32 row = number / {0}, slot = number % {0}, listed = {1};", batch.ragged_slots,
           out.element_of(bag_of_slot, "slot"));
  out.line("const u32 bag = listed == ~0U ? 0 : listed, words = {};",
           out.bag_field(kernel.bags, &BagSource::words, "bag"));
  out.line("const u32 begin = offsets[number], end = offsets[number + 1];");
  out.open("for (u32 at = begin + t % {0}; at < end; at += {0})", lanes);
  out.line("const u32 place = {} + at, id = {}[at];", first_place, out.ragged_ids(kernel.ids));
  out.line("const bool unused = listed == ~0U || (at - begin) % words != 0;");
  write_entry(out, kernel, "unused",
              fmt::format("!unused && {} ? __uint_as_float(ragged_ids[at + words - 1]) : 1.0F",
                          out.bag_field(kernel.bags, &BagSource::weighted, "bag")));
  out.close();
  out.close();
  out.open_grid_loop(fmt::format("{} + (bags > 0 ? offsets[bags] : 0)", first_place),
                     std::to_string(end));
  out.line("o{}[t] = kEmptyEntry;", RowEntriesKernel::kEntries);
  out.close();
}

}  // namespace

KernelSource write_source(const RowEntriesKernel& kernel, const KernelSpec& spec) {
  std::vector<int64_t> one_id_bags;
  for (int64_t bag = 0; bag < std::ssize(kernel.bags); ++bag) {
    if (!kernel.bags[bag].ragged) one_id_bags.push_back(bag);
  }
  const int64_t one_id_entries = spec.batch.layout.row_capacity * std::ssize(one_id_bags);
  const int64_t entries = spec.operands[RowEntriesKernel::kEntries].elements;
  SourceWriter out(spec);
  out.open_entry_point("list_ids", grid_blocks(entries));
  if (!one_id_bags.empty()) {
    out.open_grid_loop("0", std::to_string(one_id_entries));
    out.line("const u32 place = t, row = place / {0}, number = place % {0}, bag = {1};",
             one_id_bags.size(), out.element_of(one_id_bags, "number"));
    out.line("const u32 id = {}[row * {} + {}];", out.ids(kernel.ids), spec.batch.id_columns,
             out.bag_field(kernel.bags, &BagSource::column, "bag"));
    write_entry(out, kernel, "row >= live", "1.0F");
    out.close();
  }
  const int64_t end = write_lists(out, kernel);
  if (end > one_id_entries) write_ragged(out, kernel, one_id_entries, end);
  out.close();
  return out.finish();
}

}  // namespace lockstep::cuda
