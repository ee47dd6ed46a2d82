// Where an Indexer's pointers lead, and its numbers, worked out once for both kinds of device.
#pragma once

#include <array>

#include "core/kernel_spec.h"

namespace lockstep {

struct IndexRecipe {
  IndexRecipe(const IndexKernel& kernel, const KernelSpec& spec) {
    const BagSource& bag = kernel.bag;
    const BatchAccess& batch = spec.batch;
    const bool is_list = bag.extent.is_list();
    const bool is_drawn = is_list && kernel.list.spec.kind == ListSpec::Kind::kDrawn;
    by_token = is_list && kernel.list.spec.is_by_row() && kernel.what != IndexOf::kLastToken;
    live_at = by_token || is_drawn ? kernel.list.count_at : 0;
    int64_t stride = batch.id_columns;
    words_at = batch.layout.ids + int64_t{4} * bag.column;
    if (is_drawn) {
      stride = bag.words;
      words_at = kernel.list.data_at;
      if (kernel.ids >= 0) first_id = spec.operands[kernel.ids].elements - kernel.list.capacity;
    } else if (by_token) {
      stride = batch.ragged_slots;
      offsets_at = batch.layout.offsets + int64_t{4} * bag.column;
      words_at = batch.layout.ragged_ids;
      first_id = batch.layout.row_capacity * batch.id_columns;
    }
    const ListSpec& list = kernel.list.spec;
    const std::array<int64_t, 7> all{stride,          bag.words,        list.held - bag.shift,
                                     list.max_length, kernel.first_row, bag.first_row,
                                     bag.padding_id};
    for (size_t i = 0; i < all.size(); ++i) numbers[i] = static_cast<uint32_t>(all[i]);
  }

  // Otherwise the result is for rows or drawn ids.
  bool by_token = false;
  // Bytes into the batch.
  int64_t live_at = 0;
  int64_t offsets_at = 0;
  int64_t words_at = 0;
  // Words into IndexKernel::ids.
  int64_t first_id = 0;
  // The Indexer's members from `stride` on.
  std::array<uint32_t, 7> numbers{};
};

}  // namespace lockstep
