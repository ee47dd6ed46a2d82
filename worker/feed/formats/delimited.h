#pragma once

#include "worker/feed/formats/row_format.h"

namespace lockstep {

// data.csv and data.criteo.
std::unique_ptr<RowFormat> make_delimited_format(const Data& data, const BatchSchema& schema,
                                                 bool labels_optional);

}  // namespace lockstep
