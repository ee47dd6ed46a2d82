#include "worker/feed/batch_packer.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"

namespace lockstep {
namespace {

constexpr size_t kPrefetchRows = 12;
constexpr size_t kCacheLineBytes = 64;
constexpr int64_t kMaxRaggedIds = INT32_MAX;
// Less than this is copied sooner than a helper wakes.
constexpr int64_t kMinBytesOfPart = int64_t{192} << 10;

void prefetch(const uint32_t* words, size_t count) {
  const auto* bytes = reinterpret_cast<const char*>(words);
  for (size_t at = 0; at < 4 * count; at += kCacheLineBytes) __builtin_prefetch(bytes + at);
  __builtin_prefetch(bytes + 4 * count);
}

}  // namespace

BatchPacker::BatchPacker(const BatchSchema& schema, const BatchLayout& layout, bool tagged,
                         int helpers)
    : shape_(schema), layout_(layout), tagged_(tagged), helpers_(helpers), pool_(helpers) {}

void BatchPacker::pack(Rows rows, BatchSlot& slot, BatchRing& ring) {
  Batch& batch = slot.batch;
  batch.rows = std::ssize(rows);
  if (shape_.ragged > 0) place_ragged(rows, slot, ring);
  if (tagged_) copy_tags(rows, slot);

  const auto bytes =
      static_cast<int64_t>(4 * (rows.size() * shape_.fixed_words() + batch.ragged_ids));
  const size_t parts = std::clamp<int64_t>(bytes / kMinBytesOfPart, 1, helpers_ + 1);
  const auto copy_part = [&](size_t part) {
    copy(rows, rows.size() * part / parts, rows.size() * (part + 1) / parts, batch.data);
  };
  std::vector<std::future<void>> others;
  for (size_t part = 1; part < parts; ++part) {
    others.push_back(pool_.submit([&, part] { copy_part(part); }));
  }
  copy_part(0);
  for (const auto& other : others) other.wait();
}

void BatchPacker::place_ragged(Rows rows, BatchSlot& slot, BatchRing& ring) {
  const size_t count_word = shape_.fixed_words() - 1;
  first_ids_.assign(1, 0);
  int64_t ids = 0;
  for (const uint32_t* row : rows) {
    ids += row[count_word];
    first_ids_.push_back(ids);
  }
  if (ids > kMaxRaggedIds) {
    throw InputError("a batch has over {} ids, which is the limit. Lower data.batch_size.",
                     kMaxRaggedIds);
  }
  if (ids > slot.ragged_capacity) ring.grow(slot, ids);
  slot.batch.ragged_ids = ids;
}

void BatchPacker::copy(Rows rows, size_t begin, size_t end, std::byte* data) const {
  const RowShape shape = shape_;
  for (size_t i = begin; i < end; ++i) {
    if (i + kPrefetchRows < end) prefetch(rows[i + kPrefetchRows], shape.fixed_words());
    const uint32_t* row = rows[i];
    std::memcpy(data + layout_.dense + 4 * i * shape.dense, row, 4 * shape.dense);
    std::memcpy(data + layout_.ids + 4 * i * shape.ids, row + shape.dense, 4 * shape.ids);
    if (shape.ragged == 0) continue;
    const uint32_t* ends = row + shape.dense + shape.ids;
    const uint32_t first = first_ids_[i];
    // The first offset of all is always 0.
    uint32_t* offsets = reinterpret_cast<uint32_t*>(data + layout_.offsets) + i * shape.ragged + 1;
    for (size_t slot = 0; slot < shape.ragged; ++slot) offsets[slot] = first + ends[slot];
    std::memcpy(data + layout_.bytes(first), ends + shape.ragged,
                size_t{4} * (first_ids_[i + 1] - first));
  }
}

void BatchPacker::copy_tags(Rows rows, BatchSlot& slot) const {
  slot.tags.resize(layout_.row_capacity);
  slot.batch.tags = slot.tags.data();
  for (size_t i = 0; i < rows.size(); ++i) {
    const uint32_t* word = rows[i] + shape_.fixed_words();
    if (shape_.ragged > 0) word += word[-1];
    for (std::string* text : {&slot.tags[i].id, &slot.tags[i].content}) {
      text->assign(reinterpret_cast<const char*>(word + 1), *word);
      word += 1 + (*word + 3) / 4;
    }
  }
}

}  // namespace lockstep
