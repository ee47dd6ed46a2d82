#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <vector>

#include "worker/metrics/score_bins.h"

namespace lockstep {

// Bins probabilities without sorting, so that it keeps up with a GPU's steps. A bin is at most
// 0.2% as wide as its distance from 0 or 1, whichever is nearer.
class ScoreHistogram {
 public:
  // The score is not NaN.
  void add(float score, bool positive, float weight) {
    const float near = std::max(std::min(score, 1 - score), kNearest);
    const uint32_t steps = (std::bit_cast<uint32_t>(near) - kNearestBits) >> kDroppedBits;
    // Mirrors the upper half, without a branch that could not be predicted.
    const uint32_t mirror = (kCells - 1) * static_cast<uint32_t>(score > 0.5F);
    cells_[steps ^ mirror][positive ? 1 : 0] += weight;
  }

  // Their keys can be compared only with other histograms'.
  std::vector<ScoreBin> bins() const {
    std::vector<ScoreBin> used;
    const std::array<double, 2>* cell = cells_.data();
    for (uint32_t key = 0; key < kCells; ++key, ++cell) {
      const auto [negatives, positives] = *cell;
      if (negatives + positives > 0) used.push_back({key, negatives, positives});
    }
    return used;
  }

 private:
  static constexpr float kNearest = 0x1p-32F;
  static constexpr auto kNearestBits = std::bit_cast<uint32_t>(kNearest);
  static constexpr int kDroppedBits = 14;
  static constexpr uint32_t kCells = 1 << 15;
  static_assert((std::bit_cast<uint32_t>(0.5F) - kNearestBits) >> kDroppedBits < kCells / 2);

  std::vector<std::array<double, 2>> cells_ = decltype(cells_)(kCells);
};

}  // namespace lockstep
