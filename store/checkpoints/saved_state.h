#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "store/checkpoints/piece.h"
#include "store/tensor_file.h"

namespace lockstep {

// A rank's rows of a table: those whose number, or whose key's hash, leaves this residue.
struct Shard {
  int64_t residue = 0;
  int64_t shards = 1;
};

// Gives a table's shard, by the name of its weights.
using ShardOfTable = std::function<Shard(const std::string&)>;

// The tensors that a checkpoint's pieces add up to. It reads each block once, if a tensor is read
// in order, and checks it then: any call may throw DamagedPiece.
//
// It skips the blocks that have no rows of the shard. A growing table then lacks their keys, and a
// read leaves the other rows of a fixed table as they are.
class SavedState final : public TensorFile {
 public:
  SavedState(std::string folder, const CheckpointManifest& manifest, const ShardOfTable& shard_of);

  bool has_sorted_keys() const override { return false; }
  using TensorFile::read;
  void read(const StoredTensor& tensor, int64_t offset, std::span<std::byte> chunk) const override;
  // The names of each keyed set's tensors, the keys first.
  std::vector<std::vector<std::string>> keyed_sets() const;

 private:
  struct Block {
    const PieceReader* piece = nullptr;
    const PieceIndex::RowSet* set = nullptr;
    const PieceIndex::Block* block = nullptr;
    // Of one of its chain's whole pieces.
    bool is_whole = false;
    // In a keyed set: the rows that no later piece replaces or removes, unless all are, and where
    // they lie among those of the set.
    std::vector<bool> is_live;
    int64_t begin = 0;
    int64_t end = 0;
  };
  struct Set {
    const PieceIndex::RowSet* first = nullptr;
    // In each chain, oldest first.
    std::vector<Block> blocks;
    // In the whole pieces of all chains.
    int64_t whole_rows = 0;
  };
  struct Column {
    const Set* set = nullptr;
    int tensor = 0;
  };
  struct Held {
    std::vector<std::byte> rows;
    std::vector<uint32_t> numbers;
  };

  void add_chain(const Chain& chain, const ShardOfTable& shard_of);
  void drop_replaced_rows(std::span<Block> chain) const;
  void list_tensors();
  static Held fetch(const Column& column, const Block& block);
  void hold(const Column& column, std::vector<const Block*> blocks) const;
  void read_numbered(const Column& column, int64_t offset, std::span<std::byte> chunk) const;
  void read_keyed(const Column& column, int64_t offset, std::span<std::byte> chunk) const;

  std::string piece_folder_;
  std::deque<PieceReader> pieces_;
  // By the name of their first tensor.
  std::map<std::string, Set> sets_;
  std::vector<Column> columns_;
  // The blocks that the last read did not finish.
  mutable std::map<std::pair<const Block*, int>, Held> held_;
};

}  // namespace lockstep
