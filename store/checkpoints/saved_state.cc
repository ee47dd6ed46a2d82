#include "store/checkpoints/saved_state.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <ranges>

#include "store/checkpoints/manifest.h"
#include "store/row_streams.h"

namespace lockstep {
namespace {

constexpr ptrdiff_t kBlocksFetched = 64;

[[noreturn]] void throw_unfitting(const std::string& checkpoint) {
  throw DamagedPiece("the pieces of {} do not fit together", checkpoint);
}

bool has_same_tensors(const PieceIndex::RowSet& a, const PieceIndex::RowSet& b) {
  return a.keyed() == b.keyed() &&
         std::ranges::equal(a.tensors(), b.tensors(), [](const auto& x, const auto& y) {
           return x.name() == y.name() && x.row_bytes() == y.row_bytes() &&
                  type_of(x) == type_of(y);
         });
}

}  // namespace

SavedState::SavedState(std::string folder, const CheckpointManifest& manifest,
                       const ShardOfTable& shard_of)
    : TensorFile(std::move(folder)), piece_folder_(piece_folder_of(path(), manifest)) {
  for (const Chain& chain : manifest.chains()) add_chain(chain, shard_of);
  list_tensors();
}

void SavedState::add_chain(const Chain& chain, const ShardOfTable& shard_of) {
  const int64_t oldest = std::ssize(pieces_);
  std::map<Set*, size_t> first_blocks;
  for (const Piece& piece : chain.pieces()) {
    const PieceReader& reader = pieces_.emplace_back(piece_folder_, piece);
    const bool is_whole = std::ssize(pieces_) <= oldest + chain.whole_pieces();
    for (const PieceIndex::RowSet& stored : reader.index().sets()) {
      Set& set = sets_.try_emplace(stored.tensors(0).name(), Set{&stored}).first->second;
      if (!has_same_tensors(stored, *set.first)) throw_unfitting(path());
      first_blocks.try_emplace(&set, set.blocks.size());
      const Shard shard = shard_of(stored.table());
      for (const PieceIndex::Block& block : stored.blocks()) {
        if (is_whole) set.whole_rows += block.rows();
        if ((block.residue() - shard.residue) % std::gcd(block.modulus(), shard.shards) != 0)
          continue;
        set.blocks.push_back({&reader, &stored, &block, is_whole});
      }
    }
  }
  for (const auto& [set, first] : first_blocks) {
    if (set->first->keyed()) drop_replaced_rows(std::span(set->blocks).subspan(first));
  }
}

void SavedState::drop_replaced_rows(std::span<Block> chain) const {
  absl::flat_hash_set<uint64_t> later;
  std::vector<uint64_t> in_piece;
  const PieceReader* piece = nullptr;
  // Of the next blocks, the last first.
  std::vector<std::vector<std::byte>> fetched;
  for (Block& block : chain | std::views::reverse) {
    // A key that one piece both removes and has was evicted, and came back.
    if (std::exchange(piece, block.piece) != block.piece) {
      later.insert(in_piece.begin(), in_piece.end());
      in_piece.clear();
    }
    if (block.is_whole && later.empty()) return;
    if (fetched.empty()) {
      fetched.resize(std::min(&block + 1 - chain.data(), kBlocksFetched));
      overlap_requests(piece_folder_, std::ssize(fetched), [&](int64_t i) {
        const Block& next = *(&block + 1 - fetched.size() + i);
        fetched[i] = next.piece->rows(*next.set, *next.block, 0);
      });
    }
    const std::vector<std::byte> keys = std::move(fetched.back());
    fetched.pop_back();
    for (size_t at = 0; at < keys.size(); at += sizeof(uint64_t)) {
      uint64_t key = 0;
      std::memcpy(&key, &keys[at], sizeof key);
      block.is_live.push_back(!later.contains(key));
      if (!block.is_whole) in_piece.push_back(key);
    }
  }
}

void SavedState::list_tensors() {
  std::map<std::string, StoredTensor> tensors;
  for (auto& [name, set] : sets_) {
    std::erase_if(set.blocks, [](const Block& block) { return block.block->removes(); });
    int64_t rows = 0;
    for (Block& block : set.blocks) {
      block.begin = rows;
      block.end = rows += block.block->rows() - std::ranges::count(block.is_live, false);
    }
    for (int number = 0; number < set.first->tensors_size(); ++number) {
      const PieceIndex::Tensor& tensor = set.first->tensors(number);
      TensorType type = type_of(tensor);
      if (set.first->keyed()) type.dims[0] = rows;
      if ((!set.first->keyed() && set.whole_rows != type.bytes() / tensor.row_bytes()) ||
          !tensors.try_emplace(tensor.name(), StoredTensor{type, std::ssize(columns_)}).second) {
        throw_unfitting(path());
      }
      columns_.push_back({&set, number});
    }
  }
  set_tensors(std::move(tensors));
}

std::vector<std::vector<std::string>> SavedState::keyed_sets() const {
  std::vector<std::vector<std::string>> sets;
  for (const auto& [name, set] : sets_) {
    if (!set.first->keyed()) continue;
    std::vector<std::string>& names = sets.emplace_back();
    for (const PieceIndex::Tensor& tensor : set.first->tensors()) names.push_back(tensor.name());
  }
  return sets;
}

void SavedState::read(const StoredTensor& tensor, int64_t offset,
                      std::span<std::byte> chunk) const {
  expect(offset >= 0 && std::ssize(chunk) <= tensor.type.bytes() - offset,
         "a chunk lies within its tensor");
  const Column& column = columns_.at(tensor.file_offset);
  column.set->first->keyed() ? read_keyed(column, offset, chunk)
                             : read_numbered(column, offset, chunk);
}

SavedState::Held SavedState::fetch(const Column& column, const Block& block) {
  Held held{block.piece->rows(*block.set, *block.block, column.tensor)};
  if (lists_numbers(*block.set, *block.block))
    held.numbers = block.piece->numbers(*block.set, *block.block);
  if (block.end - block.begin < block.block->rows()) {
    const int64_t row_bytes = block.set->tensors(column.tensor).row_bytes();
    std::byte* kept = held.rows.data();
    for (int64_t row = 0; row < block.block->rows(); ++row) {
      if (block.is_live[row])
        std::memmove(std::exchange(kept, kept + row_bytes), &held.rows[row * row_bytes], row_bytes);
    }
  }
  return held;
}

void SavedState::hold(const Column& column, std::vector<const Block*> blocks) const {
  std::erase_if(blocks, [&](const Block* block) { return held_.contains({block, column.tensor}); });
  std::vector<Held> fetched(blocks.size());
  overlap_requests(piece_folder_, std::ssize(blocks),
                   [&](int64_t i) { fetched[i] = fetch(column, *blocks[i]); });
  for (size_t i = 0; i < blocks.size(); ++i)
    held_[{blocks[i], column.tensor}] = std::move(fetched[i]);
}

// Later pieces write over earlier ones.
void SavedState::read_numbered(const Column& column, int64_t offset,
                               std::span<std::byte> chunk) const {
  const int64_t row_bytes = column.set->first->tensors(column.tensor).row_bytes();
  const int64_t begin = offset / row_bytes;
  const int64_t end = ceil_div(offset + std::ssize(chunk), row_bytes);
  std::vector<const Block*> blocks;
  for (const Block& block : column.set->blocks) {
    if (block.block->last() >= begin && block.block->first() < end) blocks.push_back(&block);
  }
  hold(column, blocks);
  for (const Block* block : blocks) {
    const PieceIndex::Block& stored = *block->block;
    const auto& [rows, numbers] = held_.at({block, column.tensor});
    const auto put = [&](int64_t place, int64_t number) {
      copy_overlap(std::span(rows).subspan(place * row_bytes, row_bytes), number * row_bytes, chunk,
                   offset);
    };
    if (!numbers.empty()) {
      auto number =
          std::ranges::lower_bound(numbers, begin, {}, [](uint32_t it) { return int64_t{it}; });
      for (; number != numbers.end() && *number < end; ++number)
        put(number - numbers.begin(), *number);
    } else if (stored.modulus() == 1) {
      copy_overlap(rows, stored.first() * row_bytes, chunk, offset);
    } else {
      int64_t place = ceil_div(std::max<int64_t>(begin - stored.first(), 0), stored.modulus());
      for (int64_t number = stored.first() + place * stored.modulus();
           place < stored.rows() && number < end; number += stored.modulus()) {
        put(place++, number);
      }
    }
    if ((stored.last() + 1) * row_bytes <= offset + std::ssize(chunk))
      held_.erase({block, column.tensor});
  }
}

void SavedState::read_keyed(const Column& column, int64_t offset,
                            std::span<std::byte> chunk) const {
  const int64_t row_bytes = column.set->first->tensors(column.tensor).row_bytes();
  const int64_t end = offset + std::ssize(chunk);
  const std::vector<Block>& all = column.set->blocks;
  std::vector<const Block*> blocks;
  for (auto block = std::ranges::upper_bound(all, offset / row_bytes, {}, &Block::end);
       block != all.end() && block->begin * row_bytes < end; ++block) {
    if (block->begin < block->end) blocks.push_back(&*block);
  }
  hold(column, blocks);
  for (const Block* block : blocks) {
    const auto rows = std::span(held_.at({block, column.tensor}).rows)
                          .first((block->end - block->begin) * row_bytes);
    copy_overlap(rows, block->begin * row_bytes, chunk, offset);
    if (block->end * row_bytes <= end) held_.erase({block, column.tensor});
  }
}

}  // namespace lockstep
