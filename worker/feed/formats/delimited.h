#pragma once

#include "worker/feed/formats/row_format.h"

namespace lockstep {

// data.csv and data.criteo. A sparse field's id is XXH3-64 of its text, modulo the table's rows.
std::unique_ptr<RowFormat> make_delimited_format(const Data& data, const BatchSchema& schema,
                                                 bool labels_optional);

}  // namespace lockstep
