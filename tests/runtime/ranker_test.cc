#include "runtime/ranker.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "tests/support/devices.h"

namespace lockstep::test {
namespace {

// Small whole numbers, whose dot products are exact in any order and often tie.
TEST_ON_DEVICES("ranking gives what sorting all the scores does") {
  struct Sizes {
    int64_t items;
    int64_t width;
    int64_t top;
    int64_t queries;
  };
  std::mt19937 generator(1);
  for (const auto [items, width, top, count] :
       {Sizes{1, 1, 10, 1}, {70, 3, 100, 5}, {1000, 17, 10, 70}, {20'001, 8, 300, 3}}) {
    INFO(items << " items");
    const auto numbers = [&](int64_t size) {
      std::vector<float> values(size);
      for (float& value : values) value = static_cast<float>(generator() % 7) - 3;
      return values;
    };
    const std::vector<float> catalogue = numbers(items * width);
    const std::vector<float> vectors = numbers(count * width);
    std::vector<RankQuery> queries;
    for (int64_t i = 0; i < count; ++i) {
      RankQuery& query = queries.emplace_back(
          RankQuery{&vectors[i * width], static_cast<uint32_t>(generator() % items)});
      for (uint32_t item = 0; item < items; ++item) {
        if (item != query.target && generator() % 5 == 0 && i > 0)
          query.left_out.insert(query.left_out.end(), 1 + item % 2, item);
      }
    }
    Ranker ranker(device, items, width, top, 32);
    ranker.set_items(0, catalogue);
    const std::vector<Ranking> rankings = ranker.rank(queries);
    REQUIRE(std::ssize(rankings) == count);
    for (int64_t i = 0; i < count; ++i) {
      const auto score = [&, width = width](uint32_t item) {
        return std::inner_product(queries[i].vector, queries[i].vector + width,
                                  &catalogue[item * width], 0.0F);
      };
      std::vector<uint32_t> order(items);
      std::iota(order.begin(), order.end(), 0);
      std::erase_if(order, [&](uint32_t item) {
        return std::ranges::binary_search(queries[i].left_out, item);
      });
      std::ranges::stable_sort(order, std::greater(), score);
      CHECK(rankings[i].better == std::ranges::find(order, queries[i].target) - order.begin());
      order.resize(std::min(top, std::ssize(order)));
      CHECK(std::ranges::equal(rankings[i].best, order, {}, &RankedItem::item));
    }
  }
}

}  // namespace
}  // namespace lockstep::test
