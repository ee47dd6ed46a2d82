#include "worker/feed/formats/row_format.h"

#include <algorithm>

#include "compiler/import/job_schema.h"
#include "worker/feed/formats/delimited.h"
#include "worker/feed/formats/slot_lines.h"

namespace lockstep {

void ParsedRows::note_label(std::string_view text) {
  if (label_values.size() < kMaxLabelValues && std::ranges::count(label_values, text) == 0) {
    label_values.emplace_back(text);
  }
}

size_t RowParser::row_boundary(std::string_view text, size_t target) const {
  const size_t newline = text.find('\n', target - 1);
  return newline == std::string_view::npos ? newline : newline + 1;
}

bool rows_are_tagged(const Data& data) {
  const Data::MultiSlot& format = data.multislot();
  return format.parse_ins_id() || format.parse_content() || format.parse_logkey();
}

std::unique_ptr<RowFormat> make_row_format(const Data& data, const BatchSchema& schema,
                                           bool labels_optional) {
  if (has_columns(data)) {
    return make_delimited_format(data, schema, labels_optional);
  }
  return make_slot_format(data, schema, labels_optional);
}

}  // namespace lockstep
