// The formats that make_row_format chooses from. Each has a file of its own.
#pragma once

#include "worker/feed/formats/row_format.h"

namespace lockstep {

using FormatMaker = std::unique_ptr<RowFormat>(const Data& data, const BatchSchema& schema,
                                               bool labels_optional);

// data.csv and data.criteo, and any text among the files of data.parquet.
FormatMaker make_delimited_format;
// data.libsvm and data.libfm.
FormatMaker make_libsvm_format;
FormatMaker make_multislot_format;
// data.slot_value and data.value_slot.
FormatMaker make_pairs_format;

}  // namespace lockstep
