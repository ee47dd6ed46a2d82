// The ids of a packed batch, on the host.
#pragma once

#include <span>

#include "core/batch.h"

namespace lockstep {

// One sparse field's ids, each as a 64-bit key, or as its row in a fixed table.
class FieldIds {
 public:
  FieldIds(const BatchSchema& schema, int field)
      : ragged_(schema.sparse[field].ragged),
        keyed_(schema.sparse[field].keyed),
        words_(schema.sparse[field].words()),
        column_(schema.sparse_column(field)),
        id_columns_(schema.id_columns()) {}

  // Appends those of one row, in order.
  void append(const std::byte* batch, const BatchLayout& layout, int64_t row,
              std::vector<uint64_t>& ids) const {
    const auto section = [&](int64_t offset) {
      return reinterpret_cast<const uint32_t*>(batch + offset);
    };
    std::span words(section(layout.ids) + row * id_columns_ + (ragged_ ? 0 : column_), words_);
    if (ragged_) {
      const uint32_t* bounds = section(layout.offsets) + row * layout.ragged_slots + column_;
      words = {section(layout.ragged_ids) + bounds[0], bounds[1] - bounds[0]};
    }
    for (size_t at = 0; at < words.size(); at += words_) {
      ids.push_back(words[at] | (keyed_ ? uint64_t{words[at + 1]} << 32 : 0));
    }
  }

 private:
  bool ragged_;
  bool keyed_;
  size_t words_;
  int64_t column_;
  int64_t id_columns_;
};

}  // namespace lockstep
