#include "store/checkpoints/piece_writer.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/checksum.h"

namespace lockstep {
namespace {

constexpr int64_t kFlushBytes = int64_t{4} << 20;
// A smaller block takes longer to find than to read.
constexpr int64_t kLeastBlockBytes = 16 << 10;

// The rows of one block.
struct Bucket {
  int set = 0;
  int64_t modulus = 1;
  int64_t rows = 0;
  uint64_t first = 0;
  uint64_t last = 0;
  bool lists_numbers = false;
  PieceIndex::Block* block = nullptr;
  std::byte* next = nullptr;
};

std::string_view as_text(const std::byte* data, int64_t bytes) {
  return {reinterpret_cast<const char*>(data), static_cast<size_t>(bytes)};
}

// Any number of shards that divides it can read only its own blocks.
int64_t choose_modulus(int64_t bytes, int64_t shards) {
  for (const int64_t readers : {48, 16, 8, 4, 2}) {
    const int64_t modulus = std::lcm(shards, readers);
    if (bytes / (modulus / shards) >= kLeastBlockBytes) return modulus;
  }
  return shards;
}

std::vector<Bucket> deal_rows(const RowBatch& batch, int sets, int64_t row_bytes,
                              std::vector<uint32_t>& bucket_of_row) {
  std::vector<int64_t> rows_of_set(sets);
  for (const int set : batch.sets) ++rows_of_set[set];
  std::vector<Bucket> buckets;
  std::vector<uint32_t> first_of_set(sets);
  for (int set = 0; set < sets; ++set) {
    if (rows_of_set[set] == 0) continue;
    const int64_t modulus = choose_modulus(rows_of_set[set] * row_bytes, batch.shards);
    first_of_set[set] = buckets.size();
    buckets.insert(buckets.end(), modulus / batch.shards, {set, modulus});
  }
  bucket_of_row.resize(batch.sets.size());
  for (size_t row = 0; row < batch.sets.size(); ++row) {
    const uint32_t first = first_of_set[batch.sets[row]];
    const uint64_t number = batch.numbers[row];
    const auto residue = static_cast<uint32_t>(number % buckets[first].modulus);
    Bucket& bucket =
        buckets[bucket_of_row[row] = first + residue / static_cast<uint32_t>(batch.shards)];
    if (bucket.rows++ == 0) bucket.first = number;
    bucket.last = number;
  }
  return buckets;
}

// Of the rows that it has just been given.
void add_checksum(const Bucket& bucket, int64_t row_bytes) {
  const int64_t bytes = bucket.rows * row_bytes;
  bucket.block->add_checksums(hash_of(as_text(bucket.next - bytes, bytes)));
}

void fill_numbers(const RowBatch& batch, std::span<const uint32_t> bucket_of_row,
                  std::span<Bucket> buckets) {
  for (size_t row = 0; row < bucket_of_row.size(); ++row) {
    Bucket& bucket = buckets[bucket_of_row[row]];
    if (!bucket.lists_numbers) continue;
    const auto number = static_cast<uint32_t>(batch.numbers[row]);
    std::memcpy(std::exchange(bucket.next, bucket.next + sizeof number), &number, sizeof number);
  }
  for (const Bucket& bucket : buckets) {
    if (bucket.lists_numbers) add_checksum(bucket, sizeof(uint32_t));
  }
}

void fill_column(const RowBatch::Column& column, std::span<const uint32_t> bucket_of_row,
                 std::span<Bucket> buckets) {
  const int64_t bytes = column.row_bytes;
  for (size_t row = 0; row < bucket_of_row.size(); ++row) {
    std::byte*& next = buckets[bucket_of_row[row]].next;
    const auto place = static_cast<int64_t>(column.places.empty() ? row : column.places[row]);
    std::memcpy(std::exchange(next, next + bytes), column.data + place * bytes, bytes);
  }
  for (const Bucket& bucket : buckets) {
    if (bucket.rows > 0) add_checksum(bucket, bytes);
  }
}

}  // namespace

int PieceWriter::add_set(const PieceIndex::RowSet& set) {
  *index_.add_sets() = set;
  return index_.sets_size() - 1;
}

void PieceWriter::add_run(int set, int64_t first, std::span<const std::byte> rows) {
  PieceIndex::Block& block = *index_.mutable_sets(set)->add_blocks();
  block.set_offset(flushed_ + filled_);
  block.set_rows(std::ssize(rows) / index_.sets(set).tensors(0).row_bytes());
  block.set_first(first);
  block.set_last(first + block.rows() - 1);
  block.add_checksums(hash_of(as_text(rows.data(), std::ssize(rows))));
  std::ranges::copy(rows, extend(std::ssize(rows)));
  has_rows_ = true;
  if (filled_ >= kFlushBytes) flush();
}

void PieceWriter::add_rows(const RowBatch& batch) {
  if (batch.sets.empty()) return;
  int64_t row_bytes = 0;
  for (const RowBatch::Column& column : batch.columns) row_bytes += column.row_bytes;
  std::vector<uint32_t> bucket_of_row;
  std::vector<Bucket> buckets = deal_rows(batch, index_.sets_size(), row_bytes, bucket_of_row);

  int64_t bytes = 0;
  for (Bucket& bucket : buckets) {
    if (bucket.rows == 0) continue;
    PieceIndex::RowSet& set = *index_.mutable_sets(bucket.set);
    PieceIndex::Block& block = *(bucket.block = set.add_blocks());
    block.set_offset(flushed_ + filled_ + bytes);
    block.set_rows(bucket.rows);
    block.set_modulus(bucket.modulus);
    block.set_residue(static_cast<int64_t>(bucket.first % bucket.modulus));
    if (batch.removes) block.set_removes(true);
    if (!set.keyed()) {
      block.set_first(static_cast<int64_t>(bucket.first));
      block.set_last(static_cast<int64_t>(bucket.last));
    }
    bucket.lists_numbers = lists_numbers(set, block);
    bytes += bucket.rows * (row_bytes + (bucket.lists_numbers ? int64_t{sizeof(uint32_t)} : 0));
  }
  extend(bytes);
  for (Bucket& bucket : buckets) {
    if (bucket.rows > 0) bucket.next = filling_.data.get() + (bucket.block->offset() - flushed_);
  }
  fill_numbers(batch, bucket_of_row, buckets);
  for (const RowBatch::Column& column : batch.columns) fill_column(column, bucket_of_row, buckets);
  has_rows_ = true;
  if (filled_ >= kFlushBytes) flush();
}

Piece PieceWriter::finish(const Chain& earlier) {
  *index_.mutable_earlier() = earlier;
  if (earlier.pieces_size() >= earlier.whole_pieces()) {
    auto& sets = *index_.mutable_sets();
    sets.erase(std::remove_if(sets.begin(), sets.end(),
                              [](const auto& set) { return set.blocks().empty(); }),
               sets.end());
  }
  std::string tail = index_.SerializeAsString();
  const PieceTrailer trailer{std::ssize(tail), hash_of(tail)};
  tail.append(reinterpret_cast<const char*>(&trailer), sizeof trailer);
  std::memcpy(extend(std::ssize(tail)), tail.data(), tail.size());
  if (writing_.valid()) writing_.get();
  sink_->finish(as_text(filling_.data.get(), filled_));
  Piece piece;
  piece.set_bytes(flushed_ + filled_);
  piece.set_checksum(trailer.checksum);
  return piece;
}

std::byte* PieceWriter::extend(int64_t bytes) {
  if (filled_ + bytes > filling_.capacity) {
    Staged larger{.capacity = round_up(2 * filled_ + bytes, kDirectUnit) + kDirectUnit};
    larger.data.reset(static_cast<std::byte*>(std::aligned_alloc(kDirectUnit, larger.capacity)));
    if (!larger.data) throw std::bad_alloc();
    std::copy_n(filling_.data.get(), filled_, larger.data.get());
    filling_ = std::move(larger);
  }
  return filling_.data.get() + std::exchange(filled_, filled_ + bytes);
}

void PieceWriter::flush() {
  if (writing_.valid()) writing_.get();
  std::swap(filling_, draining_);
  const int64_t rest = filled_ % kDirectUnit;
  const int64_t bytes = std::exchange(filled_, 0) - rest;
  std::copy_n(draining_.data.get() + bytes, rest, extend(rest));
  flushed_ += bytes;
  writing_ = std::async(std::launch::async,
                        [this, bytes] { sink_->write(as_text(draining_.data.get(), bytes)); });
}

}  // namespace lockstep
