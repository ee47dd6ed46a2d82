// Fills a managed table from the tensors that table_tensors.h describes.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/tables/table_tensors.h"

namespace lockstep {

// Keeps this shard's share of the bytes of a fixed table's tensor.
void write_fixed(Table& table, const TableTensor& tensor, int64_t offset,
                 std::span<const std::byte> bytes);

struct KeySource {
  const TensorFile& file;
  // Without it, only what a model holds is read, as if seen at step 0.
  bool all_state = false;
  // If given, chooses the file for each part of a table, or null to leave that part empty. Whatever
  // that file lacks besides the part's rows then starts afresh.
  std::function<const TensorFile*(const std::string& part, int64_t width)> file_of;
};

// Replaces the keys of a table that grows by this shard's share of the source's, and gives the
// names that it read.
std::vector<std::string> load_keys(Table& table, const KeySource& source,
                                   const std::function<void()>& tick);

}  // namespace lockstep
