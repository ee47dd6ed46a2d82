#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "compiler/pipeline/compile.h"
#include "runtime/tables/table_loading.h"

namespace lockstep {

// One rank's managed tables: those that grow, are sharded, or live in host memory. No step may be
// in flight during a call, and all ranks make those that are not const, in the same order.
class Tables {
 public:
  explicit Tables(const HostGroup& group) : group_(group) {}

  // Host memory that an earlier generation had free when it placed its tables.
  void count_as_free(int64_t bytes) { once_free_ = bytes; }
  // Tells the compiler what memory there is, and where the known tables are.
  void advise(TableOptions& options);
  bool knows_memory() const { return options_.has_value(); }
  // Makes the plan's tables, or makes them ready for it.
  void declare(const Plan& plan, const CompileOptions& options);
  bool empty() const { return tables_.empty(); }
  std::byte* address(const std::string& state) const;
  const std::map<std::string, std::unique_ptr<Table>>& all() const { return tables_; }

  struct Care {
    // The plan has too little room for the keys that ranks exchange.
    bool replans = false;
    // Not empty if some rank's table cannot grow.
    std::string failure;
  };
  // Does what the step of that number asked for, when it did not commit for a table's sake.
  Care care_for(const Plan& plan, std::optional<int64_t> step);

  // While a listing is open, tensors() has those of growing tables too, and rank 0 can read them
  // all.
  void open_listing();
  void close_listing();
  std::vector<TableTensor> tensors() const;
  // Whether read() needs all ranks.
  bool is_sharded(const std::string& tensor) const;
  bool any_sharded() const;
  // `to` takes at most kTensorChunkBytes, and only rank 0's is filled.
  void read(const std::string& tensor, int64_t offset, std::span<std::byte> to);
  // For a fixed table. Ranks need not call this one together.
  void write(const std::string& tensor, int64_t offset, std::span<const std::byte> from);
  // As load_keys, for each table that grows. Ranks need not call it together either.
  std::vector<std::string> load(const KeySource& source, const std::function<void()>& tick = {});

 private:
  struct Listed {
    Table* table;
    const KeyListing* listing;
    TableTensor tensor;
  };

  HostGroup shards_of(const Table& table) const;
  void list_tensors(bool with_keys);

  HostGroup group_;
  // Fixed by the first plan.
  std::optional<TableOptions> options_;
  int64_t once_free_ = 0;
  TableBytes left_;
  std::map<std::string, std::unique_ptr<Table>> tables_;
  std::vector<std::unique_ptr<KeyListing>> listings_;
  std::map<std::string, Listed> listed_;
};

}  // namespace lockstep
