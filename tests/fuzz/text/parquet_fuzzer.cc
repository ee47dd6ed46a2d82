// Parquet: every kind of column, and init. Apache Arrow is not instrumented, so only what Lockstep
// makes of its values guides the search.
#include "data/formats/parquet_table.h"
#include "tests/fuzz/text/reading.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  // Without the module, every input would only be refused.
  lockstep::load_parquet_module();
  static const lockstep::test::ReadingTarget kTarget({
      R"(parquet {} label { name: "label" } dense { name: "x" } sparse { name: "c" rows: 7 }
         sparse { name: "ids" rows: 11 multi_valued: true })",
      R"(parquet {} label { name: "label" } dense { name: "v" width: 2 } sparse { name: "u" }
         sparse { name: "m" weighted: true } time { name: "t" part: [HOUR, WEEKDAY] })",
  });
  kTarget.run({reinterpret_cast<const char*>(data), size});
  return 0;
}
