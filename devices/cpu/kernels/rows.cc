// Lists the table rows that a batch names, and sorts them so that repeats are together.
#include <algorithm>
#include <numeric>
#include <vector>

#include "devices/cpu/kernels/kernels.h"

namespace lockstep::cpu {
namespace {

void add_list_entries(const RowEntriesKernel& kernel, const KernelSpec& spec, Operands operands) {
  uint64_t* entries = as<uint64_t>(operands[RowEntriesKernel::kEntries]);
  int64_t place = spec.operands[RowEntriesKernel::kEntries].elements;
  for (const int list : kernel.lists) place -= spec.operands[list].elements;
  uint64_t source = kernel.first_gradient_row + spec.batch.layout.row_capacity * kernel.bags.size();
  for (const int list : kernel.lists) {
    const uint32_t* rows = as<uint32_t>(operands[list]);
    for (int64_t i = 0; i < spec.operands[list].elements; ++i, ++place, ++source) {
      if (rows[i] == kNone) continue;
      entries[place] =
          uint64_t{rows[i]} << 32 | (kernel.sources < 0 ? source : kernel.first_entry + place);
      if (kernel.sources < 0) continue;
      as<uint64_t>(operands[kernel.sources])[place] =
          uint64_t{std::bit_cast<uint32_t>(1.0F)} << 32 | source;
    }
  }
}

class SortEntries {
 public:
  SortEntries(const SortEntriesKernel& kernel, const KernelSpec& spec)
      : passes_(ceil_div(kernel.row_bits, kMaxDigitBits)),
        digit_bits_(ceil_div(kernel.row_bits, passes_)),
        starts_(size_t{1} << digit_bits_),
        spare_(spec.operands[SortEntriesKernel::kEntries].elements) {}

  void operator()(Operands operands) {
    const uint64_t* entries = as<uint64_t>(operands[SortEntriesKernel::kEntries]);
    uint64_t* sorted = as<uint64_t>(operands[SortEntriesKernel::kSorted]);
    uint64_t* from = passes_ % 2 == 0 ? sorted : spare_.data();
    uint64_t* to = passes_ % 2 == 0 ? spare_.data() : sorted;
    const int64_t count =
        std::remove_copy(entries, entries + spare_.size(), from, kEmptyEntry) - from;
    for (int64_t pass = 0; pass < passes_; ++pass) {
      sort_by_digit({from, from + count}, to, 32 + pass * digit_bits_);
      std::swap(from, to);
    }
    std::fill(sorted + count, sorted + spare_.size(), kEmptyEntry);

    uint32_t* runs = as<uint32_t>(operands[SortEntriesKernel::kRuns]);
    uint32_t bounds = 0;
    for (int64_t i = 0; i < count; ++i) {
      runs[bounds + 1] = i;
      bounds += i == 0 || sorted[i] >> 32 != sorted[i - 1] >> 32 ? 1 : 0;
    }
    if (count > 0) runs[++bounds] = count;
    runs[0] = bounds;
  }

 private:
  static constexpr int kMaxDigitBits = 11;

  void sort_by_digit(std::span<const uint64_t> from, uint64_t* to, int64_t shift) {
    const uint64_t mask = starts_.size() - 1;
    std::fill(starts_.begin(), starts_.end(), 0);
    for (uint64_t entry : from) ++starts_[entry >> shift & mask];
    std::exclusive_scan(starts_.begin(), starts_.end(), starts_.begin(), uint32_t{0});
    for (uint64_t entry : from) to[starts_[entry >> shift & mask]++] = entry;
  }

  int64_t passes_;
  int64_t digit_bits_;
  std::vector<uint32_t> starts_;
  std::vector<uint64_t> spare_;
};

}  // namespace

Routine prepare(const RowEntriesKernel& kernel, const KernelSpec& spec, Processor) {
  const int64_t one_id_bags = std::ranges::count(kernel.bags, false, &BagSource::ragged);
  return [&kernel, &spec, one_id_bags](Operands operands) {
    const BatchView batch(spec.batch, operands);
    uint64_t* entries = as<uint64_t>(operands[RowEntriesKernel::kEntries]);
    uint64_t* sources = kernel.sources < 0 ? nullptr : as<uint64_t>(operands[kernel.sources]);
    const uint32_t* ids = kernel.ids < 0 ? nullptr : as<uint32_t>(operands[kernel.ids]);
    const int64_t first_ragged = one_id_bags * spec.batch.layout.row_capacity;
    std::fill_n(entries, spec.operands[RowEntriesKernel::kEntries].elements, kEmptyEntry);
    int64_t one_id_place = 0;
    uint64_t gradient_row = kernel.first_gradient_row;
    for (int64_t row = 0; row < batch.rows(); ++row) {
      for (const BagSource& bag : kernel.bags) {
        batch.for_each_id(row, bag, ids, [&](uint32_t id, float weight, uint32_t word) {
          const int64_t place = bag.ragged ? first_ragged + word : one_id_place++;
          if (id == bag.padding_id && !bag.trains_padding) return;
          entries[place] = static_cast<uint64_t>(bag.first_row + id) << 32 |
                           (sources ? kernel.first_entry + place : gradient_row);
          if (sources)
            sources[place] = uint64_t{std::bit_cast<uint32_t>(weight)} << 32 | gradient_row;
        });
        ++gradient_row;
      }
    }
    add_list_entries(kernel, spec, operands);
  };
}

Routine prepare(const SortEntriesKernel& kernel, const KernelSpec& spec, Processor) {
  return SortEntries(kernel, spec);
}

}  // namespace lockstep::cpu
