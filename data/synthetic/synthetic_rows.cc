#include "data/synthetic/synthetic_rows.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/error.h"

namespace lockstep {
namespace {

constexpr double kMeanBagSize = 3;
constexpr int kMaxBagSize = 24;
constexpr uint64_t kLongestGap = 100'000;
// Keeps the most frequent ids apart in their table.
constexpr uint64_t kScatter = 2654435761;
constexpr double kBias = -1.7;
// Standard deviations of the ids' and the dense values' parts of the logit.
constexpr double kIdSignal = 1.8;
constexpr double kDenseSignal = 0.8;

// Mean 0 and variance 1. Ranks 2k and 2k + 1 are opposites, which keeps the labels' rate steady.
double hidden_weight(uint64_t field, uint64_t rank) {
  const double weight = (2 * Random({field, rank / 2}).uniform() - 1) * std::sqrt(3.0);
  return rank % 2 == 0 ? weight : -weight;
}

// A keyed field draws from this many keys, unless its `rows` says otherwise.
constexpr int64_t kKeys = 1'000'000;

int64_t values_of(const SparseField& field) { return field.rows > 0 ? field.rows : kKeys; }

// A key is its id, scrambled over 64 bits. A weight is from 0.5 to 1.5.
uint32_t* write_ids(const SparseField& field, std::span<const uint32_t> ids, uint32_t* out) {
  if (field.words() == 1) return std::ranges::copy(ids, out).out;
  for (const uint32_t id : ids) {
    Random random({id});
    const uint64_t key = field.keyed ? random.next() : id;
    *out++ = static_cast<uint32_t>(key);
    if (field.keyed) *out++ = key >> 32;
    if (field.weighted)
      *out++ = std::bit_cast<uint32_t>(static_cast<float>(0.5 + random.uniform()));
  }
  return out;
}

}  // namespace

SyntheticRows::SyntheticRows(BatchSchema schema, uint64_t seed, bool stacked,
                             std::span<const int> bag_sizes)
    : schema_(std::move(schema)), bag_sizes_(bag_sizes), random_({seed}) {
  int64_t first_id = 0;
  double ids = 0;
  for (const SparseField& field : schema_.sparse) {
    log_rows_.push_back(std::log(static_cast<double>(values_of(field)) + 1));
    first_ids_.push_back(first_id);
    if (stacked) first_id += values_of(field);
    const double in_bag = bag_sizes.empty() ? kMeanBagSize : bag_sizes[first_ids_.size() - 1];
    if (field.max_length == 0) ids += field.ragged ? in_bag : field.width;
  }
  id_weight_scale_ = kIdSignal / std::sqrt(std::max(ids, 1.0));
  int dense = 0;
  for (const DenseField& field : schema_.dense) {
    dense += field.is_label || field.is_weight ? 0 : field.width;
  }
  for (int i = 0; i < dense; ++i) {
    dense_weights_.push_back(hidden_weight(log_rows_.size(), i) * kDenseSignal *
                             std::sqrt(12.0 / dense));
  }
  row_.dense.resize(dense);
}

int SyntheticRows::draw_bag_size(size_t index) {
  if (!bag_sizes_.empty()) return bag_sizes_[index];
  double chance = std::exp(-kMeanBagSize);
  double left = random_.uniform() - chance;
  int size = 0;
  while (left > 0 && size < kMaxBagSize) {
    chance *= kMeanBagSize / ++size;
    left -= chance;
  }
  return size;
}

void SyntheticRows::append_sequence(size_t index, int64_t length) {
  const SparseField& field = schema_.sparse[index];
  uint32_t time = 0;
  for (; length > 0; --length) {
    const uint64_t rank = static_cast<uint64_t>(std::exp(log_rows_[index] * random_.uniform())) - 1;
    row_.ids.push_back(field.holds_times ? time += rank % kLongestGap
                                         : first_ids_[index] + rank * kScatter % values_of(field));
  }
  row_.ends.push_back(row_.ids.size());
}

const SyntheticRow& SyntheticRows::next() {
  double logit = kBias;
  for (size_t i = 0; i < row_.dense.size(); ++i) {
    row_.dense[i] = static_cast<float>(random_.next() >> 40) * 0x1p-24F;
    logit += dense_weights_[i] * (row_.dense[i] - 0.5);
  }
  row_.ids.clear();
  row_.ends.clear();
  double fullness = -1;
  for (size_t i = 0; i < schema_.sparse.size(); ++i) {
    const SparseField& field = schema_.sparse[i];
    if (field.max_length > 0) {
      // All of a row's sequences are equally full.
      if (fullness < 0) fullness = random_.uniform();
      append_sequence(i, 1 + static_cast<int64_t>(
                                 fullness * static_cast<double>(field.max_length + field.targets)));
      continue;
    }
    for (int left = field.ragged ? draw_bag_size(i) : field.width; left > 0; --left) {
      const uint64_t rank = static_cast<uint64_t>(std::exp(log_rows_[i] * random_.uniform())) - 1;
      row_.ids.push_back(first_ids_[i] + rank * kScatter % values_of(field));
      logit += id_weight_scale_ * hidden_weight(i, rank);
    }
    row_.ends.push_back(row_.ids.size());
  }
  row_.label = random_.uniform() * (1 + std::exp(-logit)) < 1;
  return row_;
}

int64_t SyntheticRows::max_ragged_ids(int64_t rows) const {
  // The sum of many bags stays close to its mean: this is over 20 standard deviations above it.
  const int64_t bags = rows * schema_.ragged_slots();
  int words = 1;
  for (const SparseField& field : schema_.sparse) words = std::max(words, field.words());
  if (!bag_sizes_.empty()) return rows * words * std::reduce(bag_sizes_.begin(), bag_sizes_.end());
  int64_t tokens = 0;
  for (const SparseField& field : schema_.sparse) tokens += field.max_length + field.targets;
  return (std::min(bags * kMaxBagSize, bags * 4 + 300) + rows * tokens) * words;
}

Batch SyntheticRows::fill(const BatchLayout& layout, std::byte* data) {
  auto* dense = reinterpret_cast<float*>(data + layout.dense);
  auto* ids = reinterpret_cast<uint32_t*>(data + layout.ids);
  auto* offset = reinterpret_cast<uint32_t*>(data + layout.offsets);
  auto* ragged = reinterpret_cast<uint32_t*>(data + layout.ragged_ids);
  const int64_t room = max_ragged_ids(layout.row_capacity);
  Batch batch = {.data = data, .rows = layout.row_capacity};
  *offset++ = 0;
  for (int64_t i = 0; i < batch.rows; ++i) {
    const SyntheticRow& row = next();
    const float* value = row.dense.data();
    for (const DenseField& field : schema_.dense) {
      if (field.is_label || field.is_weight) {
        dense = std::fill_n(dense, field.width, field.is_weight || row.label ? 1.0F : 0.0F);
      } else {
        dense = std::copy_n(value, field.width, dense);
        value += field.width;
      }
    }
    for (size_t field = 0, begin = 0; field < row.ends.size(); begin = row.ends[field++]) {
      const auto bag = std::span(row.ids).subspan(begin, row.ends[field] - begin);
      if (!schema_.sparse[field].ragged) {
        ids = write_ids(schema_.sparse[field], bag, ids);
        continue;
      }
      batch.ragged_ids += std::ssize(bag) * schema_.sparse[field].words();
      expect(batch.ragged_ids <= room, "synthetic ids fit their bound");
      ragged = write_ids(schema_.sparse[field], bag, ragged);
      *offset++ = batch.ragged_ids;
    }
  }
  return batch;
}

}  // namespace lockstep
