#include "core/batch_lists.h"

#include "base/arithmetic.h"

namespace lockstep {

int64_t ListSizes::capacity_of(const ListSpec& list, int64_t row_capacity) const {
  if (list.kind == ListSpec::Kind::kDrawn) return drawn;
  if (list.kind == ListSpec::Kind::kLanes) return row_capacity;
  const auto stated = tokens.find(list.column);
  return stated == tokens.end() ? row_capacity * list.max_length : stated->second;
}

std::vector<ListLayout> place_lists(std::span<const ListSpec> lists, const ListSizes& sizes,
                                    const BatchLayout& layout, int64_t ragged_id_capacity) {
  constexpr int64_t kAlignment = 256;
  std::vector<ListLayout> placed;
  int64_t at = round_up(layout.bytes(ragged_id_capacity), kAlignment);
  for (const ListSpec& list : lists) {
    const int64_t capacity = sizes.capacity_of(list, layout.row_capacity);
    const int64_t words = list.is_by_row() ? layout.row_capacity + 1 : capacity * list.words;
    const int64_t end = round_up(at + kAlignment + 4 * words, kAlignment);
    placed.push_back({list, capacity, at, at + kAlignment, end});
    at = end;
  }
  return placed;
}

}  // namespace lockstep
