// The part that all formats of slots share: from one line's values to a row.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "worker/feed/formats/row_format.h"

namespace lockstep {

// One slot's values in one line. Only the list of the slot's type is used.
struct SlotValues {
  std::vector<uint64_t> integers;
  std::vector<float> floats;

  size_t size() const { return integers.size() + floats.size(); }
  float number(size_t i) const {
    return floats.empty() ? static_cast<float>(static_cast<int64_t>(integers[i])) : floats[i];
  }
  void clear() {
    integers.clear();
    floats.clear();
  }
};

class SlotRowWriter {
 public:
  SlotRowWriter(const Data& data, const BatchSchema& schema, bool labels_optional);

  // `slots` follows the schema's line_slots. If they make a bad row, appends nothing and says why.
  bool append(const std::vector<SlotValues>& slots, ParsedRows& rows, std::string& reason) const;

 private:
  struct DenseTarget {
    DenseField field;
    size_t slot;
    // Read as 1 or 0.
    bool binary = false;
    // Sorted.
    std::vector<float> positive;
  };
  struct SparseTarget {
    SparseField field;
    size_t slot;
    size_t weights_slot = 0;
    // A row that has no ids gets zeros.
    bool padded = false;
  };

  bool append_dense(const DenseTarget& target, const SlotValues& values, ParsedRows& rows,
                    std::string& reason) const;
  bool append_ids(const SparseTarget& target, const std::vector<SlotValues>& slots,
                  std::vector<uint32_t>& words, std::string& reason) const;

  std::vector<DenseTarget> dense_;
  std::vector<SparseTarget> fixed_;
  std::vector<SparseTarget> ragged_;
  bool labels_optional_;
  // A line of pairs may leave out any slot but the labels and the weight.
  bool pad_fixed_;
};

}  // namespace lockstep
