#include "worker/metrics/score_statistics.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "core/error.h"

namespace lockstep {
namespace {

constexpr double kLeastProbability = 1e-7;
constexpr double kLossUnit = 0x1p-56;

uint32_t ordered_key(float score) {
  constexpr uint32_t kSign = 0x8000'0000;
  // Adding zero turns -0 into 0.
  const auto bits = std::bit_cast<uint32_t>(score + 0.0F);
  return (bits & kSign) != 0 ? ~bits : bits | kSign;
}

// Seven bits a byte, low bits first: most of a bin's numbers take one byte.
void put_number(std::string& out, __uint128_t number) {
  for (; number >= 0x80; number >>= 7) out += static_cast<char>(number | 0x80);
  out += static_cast<char>(number);
}

template <typename Number>
Number take_number(std::string_view& in) {
  __uint128_t number = 0;
  for (int shift = 0;; shift += 7) {
    expect(!in.empty() && shift < 128, "serialized statistics are whole");
    const auto byte = static_cast<uint8_t>(in.front());
    in.remove_prefix(1);
    number |= __uint128_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return static_cast<Number>(number);
  }
}

}  // namespace

ScoreStatistics::ScoreStatistics(size_t max_bins) : max_bins_(max_bins) {
  expect(max_bins > 0, "there is room for a bin");
}

void ScoreStatistics::add(float score, bool positive) {
  ++rows_;
  positives_ += positive;
  if (std::isnan(score)) {
    ++nan_scores_;
    return;
  }
  const double likelihood =
      std::clamp(positive ? score : 1.0 - score, kLeastProbability, 1 - kLeastProbability);
  loss_ += static_cast<uint64_t>(-std::log(likelihood) / kLossUnit);

  pending_.push_back(uint64_t{ordered_key(score)} << 1 | positive);
  // Absorbing passes over every bin, so it waits for as many rows.
  if (pending_.size() >= std::max<size_t>(bins_.size(), 1 << 12)) absorb_pending();
}

void ScoreStatistics::absorb_pending() const {
  if (pending_.empty()) return;
  std::ranges::sort(pending_);
  std::vector<Bin> sorted;
  for (const uint64_t row : pending_) {
    const auto key = static_cast<uint32_t>(row >> 1);
    if (sorted.empty() || sorted.back().key != key) sorted.push_back({key, 0, 0});
    ++((row & 1) != 0 ? sorted.back().positives : sorted.back().negatives);
  }
  pending_.clear();
  absorb(sorted);
}

// The mask ends as the finest at which all the scores fit. A subset of them never needs a coarser
// one, which is why order does not matter.
void ScoreStatistics::absorb(const std::vector<Bin>& sorted) const {
  const auto middle = bins_.insert(bins_.end(), sorted.begin(), sorted.end());
  for (Bin& bin : bins_) bin.key &= key_mask_;
  std::ranges::inplace_merge(bins_, middle, {}, &Bin::key);
  while (true) {
    size_t kept = 0;
    for (Bin bin : bins_) {
      bin.key &= key_mask_;
      if (kept == 0 || bins_[kept - 1].key != bin.key) {
        bins_[kept++] = bin;
      } else {
        bins_[kept - 1].negatives += bin.negatives;
        bins_[kept - 1].positives += bin.positives;
      }
    }
    bins_.resize(kept);
    if (kept <= max_bins_) return;
    key_mask_ <<= 1;
  }
}

std::string ScoreStatistics::serialize() const {
  absorb_pending();
  std::string out;
  for (const int64_t count : {rows_, positives_, nan_scores_}) put_number(out, count);
  put_number(out, loss_);
  put_number(out, key_mask_);
  uint32_t previous = 0;
  for (const Bin& bin : bins_) {
    put_number(out, bin.key - std::exchange(previous, bin.key));
    put_number(out, bin.negatives);
    put_number(out, bin.positives);
  }
  return out;
}

void ScoreStatistics::merge(std::string_view serialized) {
  for (int64_t* count : {&rows_, &positives_, &nan_scores_}) {
    *count += take_number<int64_t>(serialized);
  }
  loss_ += take_number<__uint128_t>(serialized);
  key_mask_ &= take_number<uint32_t>(serialized);
  std::vector<Bin> sorted;
  for (uint32_t key = 0; !serialized.empty();) {
    key += take_number<uint32_t>(serialized);
    const auto negatives = take_number<int64_t>(serialized);
    sorted.push_back({key, negatives, take_number<int64_t>(serialized)});
  }
  absorb(sorted);
}

std::optional<double> ScoreStatistics::auc() const {
  const int64_t negatives = rows_ - positives_;
  if (positives_ == 0 || negatives == 0 || nan_scores_ > 0) return std::nullopt;
  absorb_pending();
  __uint128_t half_wins = 0;
  __uint128_t negatives_below = 0;
  for (const Bin& bin : bins_) {
    half_wins += bin.positives * (2 * negatives_below + bin.negatives);
    negatives_below += bin.negatives;
  }
  return static_cast<double>(half_wins) / static_cast<double>(2 * negatives_below * positives_);
}

std::optional<double> ScoreStatistics::log_loss() const {
  if (rows_ == 0 || nan_scores_ > 0) return std::nullopt;
  return static_cast<double>(loss_) * kLossUnit / static_cast<double>(rows_);
}

}  // namespace lockstep
