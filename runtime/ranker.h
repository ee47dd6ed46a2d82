// Ranks a catalogue for queries, exactly, on a device. It scores one block of items at a time.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "comm/lone_stream.h"
#include "core/rank_work.h"
#include "devices/device.h"

namespace lockstep {

struct RankQuery {
  static constexpr uint32_t kNoItem = ~uint32_t{0};

  const float* vector = nullptr;
  // The item whose rank is wanted.
  uint32_t target = kNoItem;
  // Items that are not ranked, in ascending order.
  std::vector<uint32_t> left_out;
};

struct Ranking {
  // The items that come before the target.
  int64_t better = 0;
  // The best first. An item that scores NaN is never among them.
  std::vector<RankedItem> best;
};

class Ranker {
 public:
  static constexpr int64_t kMaxTop = 10'000;

  // Keeps the `top` best items for each query, of which it takes up to `rows` at once.
  Ranker(Device& device, int64_t items, int64_t width, int64_t top, int64_t rows);
  ~Ranker();

  int64_t width() const { return width_; }

  // Sets the vectors of the items from `first` on.
  void set_items(int64_t first, std::span<const float> vectors);

  // Any number of queries.
  std::vector<Ranking> rank(std::span<const RankQuery> queries);

 private:
  void bind(int64_t left_out);
  void upload(std::span<const RankQuery> queries);
  void rank_some(std::span<const RankQuery> queries, std::vector<Ranking>& rankings);

  Device& device_;
  int64_t items_;
  int64_t width_;
  int64_t top_;
  int64_t rows_;
  int64_t block_;
  int64_t lanes_;
  int64_t left_out_capacity_ = 0;
  // The first block is for the queries' targets, and the catalogue follows.
  Buffer vectors_;
  Buffer blocks_;
  Buffer queries_;
  Buffer scores_;
  Buffer bounds_;
  Buffer left_out_;
  Buffer targets_;
  Buffer better_;
  Buffer best_;
  std::unique_ptr<Kernel> multiply_;
  std::unique_ptr<Kernel> compare_;
  std::vector<Launch> launches_;
  LoneStream stream_;
};

}  // namespace lockstep
