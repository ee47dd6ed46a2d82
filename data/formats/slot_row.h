// The part that all formats of slots share: from one line's values to a row.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/formats/label_rule.h"
#include "data/formats/row_format.h"

namespace lockstep {

// One slot's values in one line. Only the list of the slot's type is used.
struct SlotValues {
  std::vector<uint64_t> integers;
  std::vector<float> floats;
  // If it is set, `doubles` holds each of the floats before it was rounded.
  bool is_exact = false;
  std::vector<double> doubles;

  size_t size() const { return integers.size() + floats.size(); }
  float number(size_t i) const {
    return floats.empty() ? static_cast<float>(static_cast<int64_t>(integers[i])) : floats[i];
  }
  double exact_number(size_t i) const {
    if (!is_exact) return number(i);
    return floats.empty() ? static_cast<double>(static_cast<int64_t>(integers[i])) : doubles[i];
  }
  void clear() {
    doubles.clear();
    integers.clear();
    floats.clear();
  }
};

class SlotRowWriter {
 public:
  SlotRowWriter(const Data& data, const BatchSchema& schema, bool labels_optional);

  // One for each of the schema's line_slots, ready to be filled.
  const std::vector<SlotValues>& empty_slots() const { return empty_slots_; }

  // `slots` follows the schema's line_slots. If they make a bad row, appends nothing and says why.
  bool append(const std::vector<SlotValues>& slots, ParsedRows& rows, std::string& reason) const;

 private:
  struct DenseTarget {
    DenseField field;
    size_t slot;
    // Of a label that is not numeric.
    std::optional<LabelRule> rule;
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
  bool append_raw(const DenseField& field, const SlotValues& values, std::vector<uint32_t>& words,
                  std::string& reason) const;
  bool append_ids(const SparseTarget& target, const std::vector<SlotValues>& slots,
                  std::vector<uint32_t>& words, std::string& reason) const;

  std::vector<DenseTarget> dense_;
  std::vector<SparseTarget> fixed_;
  std::vector<SparseTarget> ragged_;
  std::vector<SlotValues> empty_slots_;
  size_t masked_labels_ = 0;
  int rules_;
  bool labels_optional_;
  // A line of pairs may leave out any slot but the labels and the weight.
  bool pad_fixed_;
  ParallelCheck parallel_;
};

}  // namespace lockstep
