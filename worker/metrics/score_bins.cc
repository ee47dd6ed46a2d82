#include "worker/metrics/score_bins.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "worker/metrics/wire.h"

namespace lockstep {

void append_row(std::vector<ScoreBin>& bins, RankedRow row) {
  if (bins.empty() || bins.back().key != row.key) bins.push_back({row.key});
  (row.signed_weight > 0 ? bins.back().positives : bins.back().negatives) +=
      std::abs(row.signed_weight);
}

std::optional<double> auc_of(std::span<const ScoreBin> sorted) {
  double wins = 0;
  double negatives = 0;
  double positives = 0;
  for (const ScoreBin& bin : sorted) {
    wins += bin.positives * (negatives + bin.negatives / 2);
    negatives += bin.negatives;
    positives += bin.positives;
  }
  if (negatives == 0 || positives == 0) return std::nullopt;
  return wins / (negatives * positives);
}

ScoreBins::ScoreBins(size_t max_bins) : max_bins_(max_bins) {
  expect(max_bins > 0, "there is room for a bin");
}

void ScoreBins::add(RankedRow row) {
  pending_.push_back(row);
  // Absorbing passes over every bin, so it waits for as many rows.
  if (pending_.size() >= std::max<size_t>(bins_.size(), 1 << 12)) absorb_pending();
}

void ScoreBins::absorb_pending() const {
  if (pending_.empty()) return;
  std::sort(pending_.begin(), pending_.end(),
            [](const RankedRow& a, const RankedRow& b) { return a.key < b.key; });
  std::vector<ScoreBin> sorted;
  for (const RankedRow row : pending_) append_row(sorted, row);
  pending_.clear();
  absorb(sorted);
}

// The mask ends as the finest at which all the scores fit. A subset of them never needs a coarser
// one, which is why order does not matter.
void ScoreBins::absorb(const std::vector<ScoreBin>& sorted) const {
  const auto middle = bins_.insert(bins_.end(), sorted.begin(), sorted.end());
  for (ScoreBin& bin : bins_) bin.key &= key_mask_;
  std::ranges::inplace_merge(bins_, middle, {}, &ScoreBin::key);
  while (true) {
    size_t kept = 0;
    for (ScoreBin bin : bins_) {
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

void ScoreBins::write(std::string& out) const {
  absorb_pending();
  put_number(out, key_mask_);
  put_number(out, bins_.size());
  uint32_t previous = 0;
  for (const ScoreBin& bin : bins_) {
    put_number(out, bin.key - std::exchange(previous, bin.key));
    put_real(out, bin.negatives);
    put_real(out, bin.positives);
  }
}

void ScoreBins::merge(std::string_view& in) {
  const auto mask = static_cast<uint32_t>(take_number(in));
  const int64_t count = take_count(in);
  // A bin takes three bytes or more.
  require_sound_statistics(std::countl_one(mask) == std::popcount(mask) &&
                           count <= std::ssize(in) / 3);
  key_mask_ &= mask;
  std::vector<ScoreBin> sorted(count);
  uint32_t key = 0;
  for (ScoreBin& bin : sorted) {
    const uint64_t gap = take_number(in);
    require_sound_statistics(gap <= UINT32_MAX - key);
    key += gap;
    bin = {key, take_real(in), take_real(in)};
  }
  absorb(sorted);
}

std::optional<double> ScoreBins::auc() const {
  absorb_pending();
  return auc_of(bins_);
}

}  // namespace lockstep
