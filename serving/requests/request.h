// A request to score rows, whichever way it came. One that is malformed throws InputError.
#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

inline constexpr int64_t kMaxInferBytes = int64_t{16} << 20;
inline constexpr int64_t kMaxInferRows = 16'384;
inline constexpr size_t kMaxInferInputs = 20'000;
// Of the rows, once they are read.
inline constexpr size_t kMaxInferWords = size_t{4} << 20;
inline constexpr const char* kScoresName = "scores";
inline constexpr const char* kItemsName = "items";
// Rows times the items of each.
inline constexpr int64_t kMaxInferItems = 1 << 20;

// One column's values, as the text that a file's cells would hold.
class InputColumn {
 public:
  InputColumn(std::string name, std::string_view datatype, std::span<const int64_t> shape);

  const std::string& name() const { return name_; }
  int64_t rows() const { return rows_; }
  // As in ColumnType.
  bool is_list() const { return is_list_; }
  int float_bits() const { return float_bits_; }
  bool is_all_ascii() const { return is_ascii_; }
  std::string_view cell(int64_t row) const {
    const size_t bytes = starts_[row + 1] - starts_[row];
    return {text_.data() + starts_[row], is_list_ || bytes == 0 ? bytes : bytes - 1};
  }

  // It is filled in one of three ways, and then finished. Values, in row-major order:
  void add(std::string_view value);
  template <typename Number>
  void add_number(Number value);
  // The bytes of a binary tensor:
  void add_binary(std::string_view bytes);
  // Or, if it has one axis, lists of any length, whose items are added between these:
  void begin_list();
  void end_list();
  void finish();

  [[noreturn]] void refuse(std::string_view fault) const;

 private:
  void end_value();
  template <typename Number>
  void add_numbers(std::string_view bytes);

  std::string name_;
  std::string datatype_;
  int64_t rows_ = 1;
  int64_t values_in_row_ = 1;
  int float_bits_ = 0;
  bool is_list_ = false;
  bool is_in_list_ = false;
  bool has_single_values_ = false;
  bool is_ascii_ = true;
  int64_t values_ = 0;
  // Each value has a zero byte after it.
  std::string text_;
  std::vector<size_t> starts_ = {0};
};

struct InferRequest {
  std::string id;
  std::vector<InputColumn> inputs;
  // None stands for all that the model has.
  std::set<std::string, std::less<>> outputs;

  // Throws InputError unless some model has that output.
  void ask_for(std::string_view output);
  bool wants(std::string_view output) const { return outputs.empty() || outputs.contains(output); }
};

struct InferResult {
  int64_t version = 0;
  int64_t width = 0;
  std::vector<float> scores;
  // If it ranks a catalogue: the name that goes with each score.
  std::vector<std::string> items;

  int64_t rows() const { return std::ssize(scores) / width; }
  // As binary tensors.
  std::string scores_bytes() const;
  std::string items_bytes() const;
};

void require_few_inputs(size_t count);

}  // namespace lockstep
