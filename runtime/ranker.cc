#include "runtime/ranker.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "core/kernel_spec.h"

namespace lockstep {
namespace {

constexpr int64_t kWordBytes = 4;
// Of each block's description.
constexpr int64_t kBlockWords = 4;

// A CPU's scores stay in its cache. The targets' block should add little to the work.
int64_t block_for(DeviceKind device, int64_t items, int64_t rows) {
  const int64_t most = device == DeviceKind::kCuda ? 1 << 15 : 1 << 11;
  return round_up(std::max(std::min(items / 8, most), rows), 64);
}

}  // namespace

Ranker::Ranker(Device& device, int64_t items, int64_t width, int64_t top, int64_t rows)
    : device_(device),
      items_(items),
      width_(width),
      top_(std::clamp<int64_t>(top, 1, items)),
      rows_(rows),
      block_(block_for(device.kind(), items, rows)),
      lanes_(device.kind() == DeviceKind::kCpu ? 1 : std::clamp<int64_t>(2048 / top_, 8, 256)),
      stream_(device, "the catalogue's ranking") {
  const int64_t blocks = 1 + ceil_div(items, block_);
  const auto words = [&](int64_t count) { return device.allocate(kWordBytes * count); };
  vectors_ = words(blocks * block_ * width);
  blocks_ = words(blocks * kBlockWords);
  queries_ = words(rows * width);
  scores_ = words(rows * block_);
  bounds_ = words(rows + 1);
  targets_ = words(2 * rows);
  better_ = words(rows * lanes_);
  best_ = words(2 * rows * lanes_ * top_);

  const Operand read{DType::kU32, 0, true, false};
  const Operand changed{DType::kU32, 0, true, true};
  multiply_ = device.compile({MatmulKernel{rows, block_, width, false, true},
                              {{DType::kF32, rows * width, true, false},
                               {DType::kF32, block_ * width, true, false},
                               {DType::kF32, rows * block_, false, true}}});
  compare_ = device.compile(
      {RankKernel{rows, block_, lanes_, top_},
       {read, {DType::kF32, 0, true, false}, read, read, changed, changed, changed}});
  std::vector<uint32_t> described(kBlockWords);
  for (int64_t first = 0; first < items; first += block_) {
    described.insert(described.end(),
                     {static_cast<uint32_t>(first),
                      static_cast<uint32_t>(std::min(block_, items - first)), 0, 0});
  }
  stream_->copy(blocks_.get(), described.data(), kWordBytes * std::ssize(described));
  stream_->fill(vectors_.get(), 0, kWordBytes * blocks * block_ * width);
  stream_.finish();
  bind(1);
}

Ranker::~Ranker() = default;

void Ranker::bind(int64_t left_out) {
  left_out_capacity_ = left_out;
  left_out_ = device_.allocate(kWordBytes * left_out);
  launches_.clear();
  for (int64_t block = 0; block <= ceil_div(items_, block_); ++block) {
    launches_.push_back(multiply_->bind(std::array{
        queries_.get(), vectors_.get() + kWordBytes * block * block_ * width_, scores_.get()}));
    launches_.push_back(compare_->bind(std::array{blocks_.get() + kWordBytes * block * kBlockWords,
                                                  scores_.get(), bounds_.get(), left_out_.get(),
                                                  targets_.get(), better_.get(), best_.get()}));
  }
}

void Ranker::set_items(int64_t first, std::span<const float> vectors) {
  expect(first * width_ + std::ssize(vectors) <= items_ * width_,
         "the vectors are the catalogue's");
  stream_->copy(vectors_.get() + kWordBytes * (block_ + first) * width_, vectors.data(),
                std::ssize(std::as_bytes(vectors)));
  stream_.finish();
}

void Ranker::upload(std::span<const RankQuery> queries) {
  std::vector<float> vectors(rows_ * width_);
  std::vector<uint32_t> bounds{0};
  std::vector<uint32_t> left_out;
  std::vector<RankedItem> targets(rows_, {0, RankQuery::kNoItem});
  const int64_t row_bytes = kWordBytes * width_;
  for (int64_t row = 0; row < std::ssize(queries); ++row) {
    const RankQuery& query = queries[row];
    std::copy_n(query.vector, width_, &vectors[row * width_]);
    left_out.insert(left_out.end(), query.left_out.begin(), query.left_out.end());
    bounds.push_back(left_out.size());
    targets[row].item = query.target;
    if (query.target == RankQuery::kNoItem) continue;
    // The same kernel then scores it as scores the catalogue, so equal vectors tie exactly.
    stream_->copy(vectors_.get() + row * row_bytes,
                  vectors_.get() + (block_ + query.target) * row_bytes, row_bytes);
  }
  bounds.resize(rows_ + 1, bounds.back());
  if (std::ssize(left_out) > left_out_capacity_) bind(2 * std::ssize(left_out));
  const auto send = [&](const Buffer& to, const auto& values) {
    if (!values.empty())
      stream_->copy(to.get(), values.data(), std::ssize(std::as_bytes(std::span(values))));
  };
  send(queries_, vectors);
  send(bounds_, bounds);
  send(left_out_, left_out);
  send(targets_, targets);
  stream_.finish();
}

void Ranker::rank_some(std::span<const RankQuery> queries, std::vector<Ranking>& rankings) {
  upload(queries);
  for (const Launch& launch : launches_) launch(*stream_);
  std::vector<uint32_t> better(queries.size() * lanes_);
  std::vector<RankedItem> best(better.size() * top_);
  stream_->copy(better.data(), better_.get(), kWordBytes * std::ssize(better));
  stream_->copy(best.data(), best_.get(), 2 * kWordBytes * std::ssize(best));
  stream_.finish();
  for (int64_t row = 0; row < std::ssize(queries); ++row) {
    const auto counts = std::span(better).subspan(row * lanes_, lanes_);
    const auto items = std::span(best).subspan(row * lanes_ * top_, lanes_ * top_);
    std::ranges::partial_sort(items, items.begin() + top_, &RankedItem::beats);
    Ranking& ranking =
        rankings.emplace_back(Ranking{std::accumulate(counts.begin(), counts.end(), int64_t{0}),
                                      {items.begin(), items.begin() + top_}});
    std::erase_if(ranking.best,
                  [](const RankedItem& found) { return found.item == RankQuery::kNoItem; });
  }
}

std::vector<Ranking> Ranker::rank(std::span<const RankQuery> queries) {
  std::vector<Ranking> rankings;
  for (size_t first = 0; first < queries.size(); first += rows_) {
    rank_some(queries.subspan(first, std::min<size_t>(rows_, queries.size() - first)), rankings);
  }
  return rankings;
}

}  // namespace lockstep
