#include "worker/feed/assembler.h"

#include <pthread.h>

#include <algorithm>
#include <cstring>

#include "core/error.h"

namespace lockstep {
namespace {

constexpr int kMaxParseThreads = 32;
// Shuffled rows are scattered over far more memory than the caches hold.
constexpr size_t kPrefetchRows = 12;
constexpr size_t kCacheLineWords = 16;
constexpr int64_t kMaxRaggedIds = INT32_MAX;

int parse_threads(const FeedOptions& options) {
  if (options.threads > 0) return options.threads;
  return std::clamp(usable_cores() - 1, 1, kMaxParseThreads);
}

}  // namespace

Assembler::Assembler(InputSet& input, BatchRing& ring, const FeedOptions& options,
                     const BatchLayout& layout, int first_epoch, int64_t rejected)
    : input_(input),
      ring_(ring),
      shape_(options.schema),
      layout_(layout),
      epoch_bytes_(input.bytes_dealt(lanes_of_rank(options.lanes, options.rank, options.ranks))),
      audit_(input, options),
      pool_(parse_threads(options)) {
  const LaneRange own = lanes_of_rank(options.lanes, options.rank, options.ranks);
  try {
    for (int lane = own.first; lane < own.end; ++lane) {
      lanes_.emplace_back().share = lane_share(options.batch_size, options.lanes, lane);
      readers_.emplace_back(input, pool_, lane, first_epoch, options.epochs);
    }
    thread_ = std::jthread([this, first_epoch, rejected, epochs = options.epochs] {
      run(first_epoch, epochs, rejected);
    });
  } catch (...) {
    close();
    throw;
  }
}

Assembler::~Assembler() { close(); }

void Assembler::close() {
  input_.settings().monitor.closing = true;
  ring_.close();
  for (LaneReader& reader : readers_) reader.close();
  pool_.close();
}

std::string Assembler::current_file() const {
  const int32_t file = readers_.empty() ? -1 : readers_[awaited_lane_].current_file();
  return file < 0 ? "" : input_.file(file).path();
}

void Assembler::run(int first_epoch, int epochs, int64_t rejected) {
  pthread_setname_np(pthread_self(), "feed-batch");
  try {
    for (int epoch = first_epoch; epoch < epochs; ++epoch) {
      audit_.begin_epoch(epoch, epoch == first_epoch ? rejected : 0);
      for (Lane& lane : lanes_) lane = {.share = lane.share};
      for (bool has_rows = true; has_rows;) {
        BatchSlot& slot = ring_.acquire();
        fill(slot);
        has_rows = slot.batch.rows > 0;
        ring_.publish(slot);
      }
    }
  } catch (...) {
    ring_.fail(std::current_exception());
  }
}

void Assembler::fill(BatchSlot& slot) {
  slot.batch = {.data = slot.batch.data};
  slot.lanes.resize(lanes_.size());
  double bytes_left = 0;
  for (size_t i = 0; i < lanes_.size(); ++i) {
    const int64_t rows_before = slot.batch.rows;
    take_share(i, slot);
    if (slot.batch.rows == rows_before) ++slot.batch.dry_lanes;
    const Window& window = lanes_[i].window;
    slot.lanes[i] = {window.place, lanes_[i].taken};
    const double done = window.rows.empty() ? 1
                                            : static_cast<double>(lanes_[i].taken) /
                                                  static_cast<double>(window.rows.size());
    bytes_left += static_cast<double>(window.bytes_before) -
                  done * static_cast<double>(window.bytes_before - window.bytes_after);
  }
  slot.rejected_in_epoch = audit_.rejected_in_epoch();
  slot.epoch_fraction =
      std::clamp(1 - bytes_left / static_cast<double>(epoch_bytes_ + 1), 0.0, 1.0);
}

void Assembler::take_share(size_t index, BatchSlot& slot) {
  Lane& lane = lanes_[index];
  for (int64_t wanted = lane.share; wanted > 0;) {
    const int64_t count = std::min(wanted, std::ssize(lane.window.rows) - lane.taken);
    copy_rows(std::span(lane.window.rows).subspan(lane.taken), count, slot);
    lane.taken += count;
    wanted -= count;
    if (wanted == 0 || lane.window.ends_epoch) return;
    awaited_lane_ = index;
    lane.window = {};
    lane.window = readers_[index].next();
    lane.taken = lane.window.place->window.rows_taken;
    audit_.review(lane.window);
  }
}

// Copies the first `count` rows, and has the processor fetch the ones that follow.
void Assembler::copy_rows(std::span<const uint32_t* const> rows, size_t count, BatchSlot& slot) {
  const size_t dense_bytes = 4 * shape_.dense;
  const size_t id_bytes = 4 * shape_.ids;
  const size_t fetched_words = shape_.fixed_words() + kCacheLineWords - 1;
  Batch& batch = slot.batch;
  for (size_t i = 0; i < count; ++i, ++batch.rows) {
    if (i + kPrefetchRows < rows.size()) {
      const auto ahead = reinterpret_cast<uintptr_t>(rows[i + kPrefetchRows]);
      for (size_t word = 0; word < fetched_words; word += kCacheLineWords) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie past the row's array
        __builtin_prefetch(reinterpret_cast<const void*>(ahead + 4 * word));
      }
    }
    const uint32_t* row = rows[i];
    std::memcpy(batch.data + layout_.dense + batch.rows * dense_bytes, row, dense_bytes);
    std::memcpy(batch.data + layout_.ids + batch.rows * id_bytes, row + shape_.dense, id_bytes);
    if (shape_.ragged > 0) copy_ragged(row + shape_.dense + shape_.ids, slot);
    if (input_.tagged()) copy_tag(row, slot);
  }
}

void Assembler::copy_ragged(const uint32_t* ends, BatchSlot& slot) {
  Batch& batch = slot.batch;
  const size_t slots = shape_.ragged;
  const int64_t count = ends[slots - 1];
  if (batch.ragged_ids + count > kMaxRaggedIds) {
    throw InputError("a batch has over {} ids, which is the limit. Lower data.batch_size.",
                     kMaxRaggedIds);
  }
  if (batch.ragged_ids + count > slot.ragged_capacity) ring_.grow(slot, batch.ragged_ids + count);
  // The first offset of all is always 0.
  uint32_t* offsets =
      reinterpret_cast<uint32_t*>(batch.data + layout_.offsets) + batch.rows * slots + 1;
  const auto base = static_cast<uint32_t>(batch.ragged_ids);
  for (size_t i = 0; i < slots; ++i) offsets[i] = base + ends[i];
  std::memcpy(batch.data + layout_.bytes(batch.ragged_ids), ends + slots, 4 * count);
  batch.ragged_ids += count;
}

void Assembler::copy_tag(const uint32_t* row, BatchSlot& slot) const {
  const uint32_t* word = row + shape_.fixed_words();
  if (shape_.ragged > 0) word += word[-1];
  slot.tags.resize(layout_.row_capacity);
  slot.batch.tags = slot.tags.data();
  RowTag& tag = slot.tags[slot.batch.rows];
  for (std::string* text : {&tag.id, &tag.content}) {
    text->assign(reinterpret_cast<const char*>(word + 1), *word);
    word += 1 + (*word + 3) / 4;
  }
}

}  // namespace lockstep
