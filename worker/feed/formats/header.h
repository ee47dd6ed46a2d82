// Finds the delimiter and the columns from the first lines of delimited text.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "worker/feed/formats/field_splitter.h"
#include "worker/feed/formats/values.h"

namespace lockstep {

struct HeaderQuery {
  // The delimiters to try, the likeliest first.
  std::string delimiters = ",\t;|\1";
  // Tried as well if none of those finds a header.
  char last_resort = ' ';
  bool quoting = true;
  std::string comment;
  // Of a file that has no header. Empty if it must have one.
  std::vector<std::string> columns;
  // The names that a header must have.
  std::vector<std::string> needed;
  // The columns that the file may lack, the labels first.
  std::vector<std::string> optional;
  // For a message about a file that lacks it.
  std::string label;
  std::string headerless_cure = "If the file has no header, list its columns in data.csv.columns.";
};

struct Header {
  Dialect dialect;
  std::vector<std::string> names;
  // Up to the first row of data.
  size_t bytes = 0;
};

// Throws InputError if the lines cannot give the needed columns. With no rows, gives no names.
Header find_header(const HeaderQuery& query, std::string_view head, const std::string& file);

[[noreturn]] void throw_too_many_columns(const std::string& place);

// What a file's delimiter alone suggests. Semicolons are usual where the comma is the decimal mark.
DecimalMark likely_decimal_mark(const Dialect& dialect);

// The mark that numbers such as 0,5 or 1234.5 show in those columns of the first rows, if they
// agree.
DecimalMark find_decimal_mark(const Dialect& dialect, std::string_view rows,
                              const std::vector<size_t>& columns);

}  // namespace lockstep
