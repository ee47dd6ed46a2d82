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
    bool binary;
  };
  struct SparseTarget {
    SparseField field;
    size_t slot;
  };

  bool append_dense(const DenseTarget& target, const SlotValues& values, ParsedRows& rows,
                    std::string& reason) const;
  bool append_ids(const SparseField& field, const SlotValues& values, std::vector<uint32_t>& words,
                  std::string& reason) const;
  float binary_label(float value, std::vector<std::string>& seen) const;

  std::vector<DenseTarget> dense_;
  std::vector<SparseTarget> fixed_;
  std::vector<SparseTarget> ragged_;
  std::vector<float> positive_;
  bool labels_optional_;
  bool drop_zero_ids_;
  bool pad_ragged_;
  // A line of pairs may leave out any slot but the label.
  bool pad_fixed_;
};

}  // namespace lockstep
