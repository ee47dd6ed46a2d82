// What a step counts besides its rows: the tokens of sequences, and ids that are drawn for it.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/batch.h"

namespace lockstep {

struct ListSpec {
  enum class Kind : uint8_t {
    // A sequence's newest ids, packed row after row.
    kTokens,
    // Ids that the host draws for each step, alike on all ranks: a softmax's negatives.
    kDrawn,
    // For each row, the number of its lane among the rank's.
    kLanes,
    // `max_length` tokens for each row, which stand for no ids.
    kRepeats,
  };
  Kind kind = Kind::kTokens;
  // The sequence's place among the ragged slots, and the words of each id.
  int column = -1;
  int words = 1;
  // A row's tokens are its last `max_length` ids before the last `held` ones, which are targets.
  int64_t max_length = 0;
  int held = 0;

  bool is_by_row() const { return kind == Kind::kTokens || kind == Kind::kRepeats; }
  // Of a row that has so many ids.
  constexpr int64_t tokens_of(int64_t ids) const {
    return ids <= held ? 0 : (ids - held < max_length ? ids - held : max_length);
  }
  bool operator==(const ListSpec&) const = default;
};

struct ListSizes {
  // Capacities, by ListSpec::column. By default, every row's tokens fit.
  std::map<int, int64_t> tokens;
  // The ids that a step draws, and how many there are to draw from.
  int64_t drawn = 1;
  int64_t catalogue = 1;
  // Of this rank.
  int lanes = 1;

  int64_t capacity_of(const ListSpec& list, int64_t row_capacity) const;
};

// Where kernels find a list, in bytes from the start of the batch. Lists lie behind the batch.
struct ListLayout {
  ListSpec spec;
  int64_t capacity = 0;
  // i64: the live elements.
  int64_t count_at = 0;
  // u32. For tokens: each row's first token, and then their number, with row_capacity + 1 values in
  // all. Otherwise: the drawn ids' words, or the lanes.
  int64_t data_at = 0;
  int64_t end = 0;
};

std::vector<ListLayout> place_lists(std::span<const ListSpec> lists, const ListSizes& sizes,
                                    const BatchLayout& layout, int64_t ragged_id_capacity);

// The lengths of a sequence in a packed batch.
class TokenCounter {
 public:
  TokenCounter(const ListSpec& list, const std::byte* batch, const BatchLayout& layout)
      : list_(list),
        bounds_(reinterpret_cast<const uint32_t*>(batch + layout.offsets) + list.column),
        slots_(layout.ragged_slots) {}

  int64_t in_row(int64_t row) const {
    const uint32_t* bounds = bounds_ + row * slots_;
    return list_.tokens_of((bounds[1] - bounds[0]) / static_cast<uint32_t>(list_.words));
  }

 private:
  ListSpec list_;
  const uint32_t* bounds_;
  int64_t slots_;
};

// f64: the capacity of a sequence's tokens, for each row. On a GPU the capacity decides the order
// of sums, so checkpoints keep it.
inline std::string token_capacity_state(const ListSpec& list) {
  return "lockstep/tokens_a_row/" + std::to_string(list.column);
}

}  // namespace lockstep
