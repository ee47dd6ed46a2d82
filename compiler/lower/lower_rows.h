// Lowers the primitives that find and update a table's rows.
#pragma once

#include "compiler/lower/emitter.h"

namespace lockstep {

class RowLowering : public Emitter {
 protected:
  using Emitter::Emitter;

  int lower(const primitive::ScatterRows& op);
  int lower(const primitive::UpdateRows& op);
  int lower(const primitive::TableCall& op);

 private:
  struct Sorted {
    std::vector<BagSource> bags;
    // The buffer of ids or entries that the node was given, or -1.
    int given = -1;
    int row_bits = 0;
    int entries = -1;
    int runs = -1;
    // -1 unless some bag is weighted.
    int sources = -1;
  };

  int list_entries(Sorted& sorted);
  Sorted sort(const std::vector<BagSource>& bags, primitive::RowSource source, int64_t table_rows);
  void add_update(UpdateRowsKernel kernel, const Sorted& sorted,
                  const std::vector<BufferUse>& rest);

  std::vector<Sorted> sorted_;
};

}  // namespace lockstep
