#include "worker/metrics/score_statistics.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "comm/host_collectives.h"
#include "tests/support/ranks.h"

namespace lockstep {
namespace {

struct Row {
  float score;
  bool positive;
};

ScoreStatistics statistics_of(const std::vector<Row>& rows,
                              size_t max_bins = ScoreStatistics::kDefaultMaxBins) {
  ScoreStatistics statistics(max_bins);
  for (const Row& row : rows) statistics.add(row.score, row.positive);
  return statistics;
}

double auc_of(const ScoreStatistics& statistics) { return statistics.auc().value_or(-1); }

// The definition: the share of (positive, negative) pairs that are in the right order.
double auc_by_pairs(const std::vector<Row>& rows) {
  double wins = 0;
  double pairs = 0;
  for (const Row& high : rows) {
    if (!high.positive) continue;
    for (const Row& low : rows) {
      if (low.positive) continue;
      wins += high.score == low.score ? 0.5 : high.score > low.score;
      ++pairs;
    }
  }
  return wins / pairs;
}

// Scores in [0, scale), of which `levels` are distinct, with a positive more likely at the top.
std::vector<Row> random_rows(int count, float scale, uint32_t levels) {
  std::mt19937 random(7);
  std::vector<Row> rows;
  for (int i = 0; i < count; ++i) {
    const uint32_t level = random() % levels;
    const float score = scale * static_cast<float>(level) / static_cast<float>(levels);
    rows.push_back({score, random() % (4 * levels) < level});
  }
  return rows;
}

TEST_ON_RANKS("M1: AUC is over all ranks' rows", 2) {
  const ScoreStatistics own = rank.index == 0 ? statistics_of({{0.1F, false}, {0.2F, true}})
                                              : statistics_of({{0.8F, false}, {0.9F, true}});
  CHECK(own.auc() == 1.0);
  ScoreStatistics all;
  for (const std::string& part : all_gather_bytes(rank.device, &rank.communicator, own.serialize(),
                                                  after(std::chrono::minutes(1)))) {
    all.merge(part);
  }
  CHECK(all.rows() == 4);
  CHECK(all.auc() == 0.75);
  CHECK_THAT(all.log_loss().value_or(-1), WithinRel(-std::log(0.9 * 0.2 * 0.2 * 0.9) / 4, 1e-6));
}

TEST_CASE("M2: there is no AUC when a class is missing") {
  CHECK_FALSE(statistics_of({{0.1F, false}, {0.7F, false}}).auc());
  CHECK_FALSE(statistics_of({{0.1F, true}}).auc());
  CHECK(statistics_of({{0.1F, true}}).log_loss());
  CHECK_FALSE(ScoreStatistics().auc());
  CHECK_FALSE(ScoreStatistics().log_loss());
}

TEST_CASE("AUC is exact, ties included") {
  for (const uint32_t levels : {2U, 50U, 1U << 24}) {
    const std::vector<Row> rows = random_rows(5000, 1, levels);
    CHECK_THAT(auc_of(statistics_of(rows)), WithinAbs(auc_by_pairs(rows), 1e-12));
  }
  CHECK(statistics_of({{-0.0F, false}, {0.0F, true}}).auc() == 0.5);
  CHECK(statistics_of({{-2, false}, {-1, true}, {3, true}}).auc() == 1.0);
}

TEST_CASE("M3: tiny scores stay apart, even in few bins") {
  const std::vector<Row> rows = random_rows(5000, 0.001F, 1U << 24);
  const double exact = auc_by_pairs(rows);
  CHECK_THAT(auc_of(statistics_of(rows)), WithinAbs(exact, 1e-12));
  CHECK_THAT(auc_of(statistics_of(rows, 2000)), WithinAbs(exact, 1e-4));
}

TEST_CASE("coarsened results do not depend on order or on ranks") {
  constexpr size_t kBins = 300;
  std::vector<Row> rows = random_rows(20000, 1, 1U << 24);
  const std::string whole = statistics_of(rows, kBins).serialize();
  CHECK(whole.size() < kBins * 10);

  std::ranges::sort(rows, {}, &Row::score);
  CHECK((statistics_of(rows, kBins).serialize() == whole));

  ScoreStatistics merged = statistics_of({rows.begin(), rows.begin() + 100}, kBins);
  merged.merge(statistics_of({rows.begin() + 19000, rows.end()}, kBins).serialize());
  merged.merge(ScoreStatistics(kBins).serialize());
  merged.merge(statistics_of({rows.begin() + 100, rows.begin() + 19000}, kBins).serialize());
  CHECK((merged.serialize() == whole));
}

TEST_CASE("M4: counts stay exact far beyond 2^24 rows") {
  ScoreStatistics statistics = statistics_of({{0.25F, false}, {0.75F, true}});
  for (int i = 0; i < 40; ++i) statistics.merge(statistics.serialize());
  statistics.add(0.125F, true);
  constexpr int64_t kEach = int64_t{1} << 40;
  CHECK(statistics.rows() == 2 * kEach + 1);
  CHECK(statistics.positives() == kEach + 1);
  CHECK_THAT(auc_of(statistics), WithinAbs(1 - 1.0 / (kEach + 1), 1e-15));
  CHECK_THAT(statistics.log_loss().value_or(-1), WithinRel(-std::log(0.75), 1e-9));
}

TEST_CASE("N3: certainty costs a finite loss, and NaN is not hidden") {
  CHECK_THAT(statistics_of({{1, false}, {0, true}}).log_loss().value_or(-1),
             WithinRel(-std::log(1e-7), 1e-9));
  const ScoreStatistics broken = statistics_of({{NAN, true}, {0.2F, false}, {0.7F, true}});
  CHECK(broken.nan_scores() == 1);
  CHECK_FALSE(broken.auc());
  CHECK_FALSE(broken.log_loss());
}

}  // namespace
}  // namespace lockstep
