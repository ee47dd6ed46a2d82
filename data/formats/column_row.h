// The part that all formats of named columns share: from one row's cells to a row.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/cell_items.h"
#include "data/formats/field_splitter.h"
#include "data/formats/label_rule.h"
#include "data/formats/number_columns.h"
#include "data/formats/row_format.h"
#include "data/formats/time_text.h"
#include "data/formats/values.h"
#include "job/folder_columns.h"

namespace lockstep {

// How a job wants its columns read, whatever the file.
struct ColumnRules {
  ColumnRules(const Data& data, BatchSchema schema, bool labels_optional);

  struct Values {
    std::string separator;
    // The column with a weight for each value, if they are apart.
    std::string weights;
  };

  BatchSchema schema;
  bool predicting;
  bool nan_is_missing;
  // The job's data.rules.
  int edition;
  bool refuses_rounded_ids;
  // Of the labels that are not numeric.
  std::map<std::string, LabelRule> positive;
  // Of the columns that hold several values.
  std::map<std::string, Values> several;
  std::map<std::string, TimeRule> times;
  // The columns that a file must have, and those that it may lack.
  std::vector<std::string> needed;
  std::vector<std::string> optional;
};

inline int values_in(const DenseField& field) {
  return field.marks_missing ? field.width / kRawWords : field.width;
}

// What a typed file says of a column, beyond its cells' text.
struct ColumnType {
  // Its cells have a zero byte after each item, whatever the job's separator.
  bool is_list = false;
  // The precision of its values, if they are floats.
  int float_bits = 0;
  // See SparseField::as_written.
  bool as_written = false;
  // Empty items at the end of its lists may only fill them up to one length.
  bool is_padded = false;
};

// Any number of threads may share one.
class ColumnRowWriter {
 public:
  // What one text's rows share.
  struct Scratch {
    struct Label {
      std::string text;
      float value;
    };

    std::span<const int64_t> integers_of(size_t column) const {
      return column < integers.size() ? integers[column] : std::span<const int64_t>();
    }
    // The cell, or the text that its integers stand for.
    std::string text_of(size_t column, Cells row) const;

    // A typed file's lists for this row, by column. Where there are some, the cell is empty.
    std::span<const std::span<const int64_t>> integers;
    // False if some cell may not be ASCII.
    bool ascii = false;
    // Why the last row was bad.
    std::string reason;
    // The few texts that a label has are each interpreted once.
    std::vector<std::vector<Label>> labels;
    std::vector<std::string_view> items;
    std::vector<std::string_view> weights;
    std::string decoded_items;
    std::string decoded_weights;
    // The row's own cells, and then those of its folders.
    std::vector<std::string_view> cells;
    // Of the row, so far.
    size_t ids = 0;
    // For each column of numbers.
    std::vector<CellNumbers> numbers;
    std::vector<uint32_t> id_words;
    std::vector<uint64_t> keys;
  };

  // `types` is empty, or has one for each name. Every row also has the columns `beside` its file.
  ColumnRowWriter(const ColumnRules& rules, std::vector<std::string> names,
                  const FolderColumns& beside, DecimalMark decimal_mark,
                  std::vector<ColumnType> types = {});

  const std::vector<std::string>& names() const { return own_names_; }
  size_t fixed_words() const { return shape_.fixed_words(); }
  // For each name, whether the column is only a list of ids, and so can be in Scratch::integers.
  std::vector<bool> takes_integers() const;

  // Takes a cell for each name. If they make a bad row, appends nothing and says why.
  bool append(Cells cells, Scratch& scratch, ParsedRows& rows) const;
  // From now on these columns are not read again: each row takes them from the first of `rows`.
  void share_columns(const std::vector<bool>& is_shared);

 private:
  struct LabelColumn {
    size_t column;
    size_t word;
    LabelRule rule;
    bool may_be_absent;
  };
  struct DenseColumn {
    size_t column;
    size_t word;
    bool log1p;
  };
  // The rarer kinds of dense field.
  struct OtherColumn {
    size_t column;
    size_t word;
    DenseField field;
    std::string separator;
    std::optional<TimeRule> time;
  };
  struct SparseColumn {
    size_t column;
    size_t word;
    uint64_t rows;
    uint64_t reciprocal = rows == 0 ? 0 : UINT64_MAX / rows;

    // key % rows, without a division, which is slower than the hash. The quotient is at most 1
    // short.
    uint32_t row_of(uint64_t key) const {
      const auto quotient = static_cast<uint64_t>(static_cast<__uint128_t>(key) * reciprocal >> 64);
      const uint64_t rest = key - quotient * rows;
      return std::min(rest, rest - rows);
    }
  };
  struct BagColumn {
    size_t column;
    SparseField field;
    std::string separator;
    std::optional<size_t> weights;
    std::string weights_separator;
    bool is_shared = false;
    // Of a sequence of times.
    std::optional<TimeRule> time;
    // Its place among the columns of numbers, if the field has a source.
    size_t numbers = 0;
    SparseColumn table{};
  };
  // A column of numbers, and the fields that it fills from a word of the row on.
  struct NumberSource {
    size_t column;
    NumberColumn rule;
    std::string separator;
    std::vector<std::pair<DenseField, size_t>> dense;
    std::vector<std::pair<SparseField, size_t>> sparse;
  };

  Number number_of(std::string_view text) const;
  ExactNumber raw_number_of(std::string_view text) const;
  bool read_key(size_t column, std::string_view text, Scratch& scratch, uint64_t& key) const;
  bool read_spelled_key(size_t column, std::string_view text, Scratch& scratch,
                        uint64_t& key) const;
  bool split(size_t column, Cells cells, const std::string& separator, bool as_weights,
             Scratch& scratch) const;
  bool read_labels(Cells cells, uint32_t* row, Scratch& scratch, ParsedRows& rows) const;
  bool read_dense(Cells cells, uint32_t* row, Scratch& scratch) const;
  bool read_other(const OtherColumn& other, Cells cells, uint32_t* row, Scratch& scratch) const;
  bool complete(uint32_t* row, Scratch& scratch) const;
  bool read_sparse(Cells cells, uint32_t* row, Scratch& scratch) const;
  bool read_numbers(Cells cells, uint32_t* row, Scratch& scratch) const;
  // Whether there is no fault.
  bool passes(size_t column, const std::string& fault, Scratch& scratch) const;
  bool read_lists(Cells cells, Scratch& scratch, std::vector<uint32_t>& words) const;
  // `lengths` is empty, or has what each sequence should come to.
  bool read_bags(Cells cells, std::span<const size_t> lengths, Scratch& scratch,
                 std::vector<uint32_t>& words) const;
  void fit_sequence(const BagColumn& bag, std::string_view cell, size_t length,
                    Scratch& scratch) const;
  bool read_bag(const BagColumn& bag, Cells cells, size_t length, Scratch& scratch,
                std::vector<uint32_t>& words) const;
  bool read_rows(const BagColumn& bag, Scratch& scratch, std::vector<uint32_t>& words) const;
  void read_integers(const BagColumn& bag, std::span<const int64_t> ids, Scratch& scratch,
                     std::vector<uint32_t>& words) const;
  bool read_times(const BagColumn& bag, Scratch& scratch, std::vector<uint32_t>& words) const;
  void append_kept(Cells cells, std::vector<uint32_t>& words) const;
  bool refuse(size_t column, std::string_view text, std::string_view fault, Scratch& scratch) const;

  std::vector<std::string> own_names_;
  std::vector<std::string> names_;
  std::vector<std::string> values_beside_;
  std::vector<ColumnType> types_;
  DecimalMark decimal_mark_;
  bool nan_is_missing_;
  int rules_;
  bool refuses_rounded_ids_;
  RowShape shape_;
  ParallelCheck parallel_;
  // The words of the labels, if a row may lack some, and of a weight that the file lacks.
  std::vector<size_t> masked_labels_;
  std::optional<size_t> absent_weight_;
  std::vector<LabelColumn> labels_;
  std::vector<DenseColumn> dense_;
  std::vector<OtherColumn> others_;
  std::vector<SparseColumn> sparse_;
  std::vector<SparseColumn> keyed_;
  std::vector<BagColumn> bags_;
  std::vector<NumberSource> numbers_;
  std::vector<size_t> kept_;
  bool shares_columns_ = false;
  const Log1pTable& log1p_ = log1p_table();
};

}  // namespace lockstep
