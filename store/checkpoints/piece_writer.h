#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <future>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "store/checkpoints/piece.h"
#include "store/checkpoints/piece_sink.h"

namespace lockstep {

// Rows of one shard. They may be of several sets, whose tensors have the same widths.
struct RowBatch {
  struct Column {
    const std::byte* data = nullptr;
    int64_t row_bytes = 0;
    // Each row's place in `data`. Without them, the rows lie in order.
    std::span<const uint32_t> places;
  };

  // For each row: its set; and its number, which must ascend, or the hash of its key.
  std::vector<int> sets;
  std::vector<uint64_t> numbers;
  int64_t shards = 1;
  // One for each tensor or, to remove keys, only theirs.
  std::vector<Column> columns;
  bool removes = false;
};

class PieceWriter {
 public:
  explicit PieceWriter(const std::string& path) : sink_(create_piece(path)) {}

  // Gives the number that rows name it by.
  int add_set(const PieceIndex::RowSet& set);
  // Consecutive rows of a set that has one tensor.
  void add_run(int set, int64_t first, std::span<const std::byte> rows);
  // Sorts them into blocks, so that more shards than wrote them can each read about their own.
  void add_rows(const RowBatch& batch);
  bool has_rows() const { return has_rows_; }

  // Returns once it is durable.
  Piece finish(const Chain& earlier);

 private:
  // Aligned for writes that pass by the page cache.
  struct Staged {
    std::unique_ptr<std::byte, void (*)(void*)> data{nullptr, std::free};
    int64_t capacity = 0;
  };

  std::byte* extend(int64_t bytes);
  void flush();

  std::unique_ptr<PieceSink> sink_;
  PieceIndex index_;
  bool has_rows_ = false;
  // One is filled while the other is written.
  Staged filling_;
  Staged draining_;
  int64_t filled_ = 0;
  int64_t flushed_ = 0;
  // Last, since its destructor waits for the thread that uses the rest.
  std::future<void> writing_;
};

}  // namespace lockstep
