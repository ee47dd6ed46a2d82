#pragma once

#include "worker/feed/formats/row_format.h"

namespace lockstep {

// data.multislot, data.slot_value, data.value_slot, data.libsvm and data.libfm.
std::unique_ptr<RowFormat> make_slot_format(const Data& data, const BatchSchema& schema,
                                            bool labels_optional);

}  // namespace lockstep
