#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/feed/row_transform.h"
#include "data/formats/column_row.h"
#include "serving/requests/request.h"

namespace lockstep {

// Turns a request into rows, with the code that reads a job's files. Any number of threads may
// share one.
class RequestReader {
 public:
  struct Input {
    std::string name;
    // One that suits it. Any other will do too.
    const char* datatype;
  };

  RequestReader(const Data& data, BatchSchema schema);

  // Those that a request must have. Others are passed over, as a file's other columns are.
  const std::vector<Input>& inputs() const { return inputs_; }
  ParsedRows read(const InferRequest& request) const;

 private:
  using Columns = std::vector<const InputColumn*>;
  // What a line has for a slot: one of the inputs, or else this.
  struct Slot {
    std::optional<size_t> input;
    const char* text = "0 ";
  };

  void list_columns();
  void list_slots(const Data& data);
  Columns find_inputs(const InferRequest& request) const;
  void read_columns(const Columns& columns, int64_t count, ParsedRows& rows) const;
  void read_slots(const Columns& columns, int64_t count, ParsedRows& rows) const;

  RowTransform transform_;
  std::vector<Input> inputs_;
  // For a job with named columns: which inputs take lists.
  std::optional<ColumnRules> rules_;
  std::vector<bool> takes_lists_;
  // For a job with slots. Whatever its format, a request's rows are read as MultiSlot lines.
  std::shared_ptr<const RowParser> line_parser_;
  std::vector<Slot> slots_;
  std::vector<bool> refuses_rounded_ids_;
};

}  // namespace lockstep
