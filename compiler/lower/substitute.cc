// Puts one stage's expression into another's.
#include <algorithm>

#include "compiler/lower/lowered.h"

namespace lockstep {
namespace {

// Keeps long chains from becoming one huge expression.
constexpr size_t kMaxInlinedTerms = 200;

// The coordinates of a producer, as an affine function of its consumer's.
struct CoordinateMap {
  Dims origin;
  // For each consumer axis: the producer axis that it moves along, and how far a step.
  std::vector<std::pair<int, int64_t>> moves;

  Access compose(const Access& inner) const {
    Access outer{inner.operand, inner.offset};
    for (size_t axis = 0; axis < origin.size(); ++axis) {
      outer.offset += origin[axis] * inner.strides[axis];
    }
    for (const auto& [axis, step] : moves) outer.strides.push_back(step * inner.strides[axis]);
    return outer;
  }
};

// Splits the consumer's axes where one of them spans several of the producer's. Gives nothing if a
// step along some axis would carry from one producer axis into the next.
std::optional<CoordinateMap> map_coordinates(Stage& consumer, size_t load, const Dims& dims) {
  const Dims strides = contiguous_strides(dims);
  CoordinateMap map;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    map.origin.push_back(consumer.loads[load].at.offset / strides[axis] % dims[axis]);
  }
  Dims reach = map.origin;
  for (int axis = 0; axis < consumer.rank(); ++axis) {
    const int64_t stride = consumer.loads[load].at.strides[axis];
    const int64_t size = consumer.dims[axis];
    const auto along = static_cast<int>(
        std::find_if(strides.begin(), strides.end(), [&](int64_t s) { return s <= stride; }) -
        strides.begin());
    if (stride == 0 || size == 1) {
      map.moves.emplace_back(0, 0);
      continue;
    }
    if (stride % strides[along] != 0) return std::nullopt;
    const int64_t step = stride / strides[along];
    if (axis > 0 && step == 1 && size > dims[along] && size % dims[along] == 0) {
      consumer.split_axis(axis, dims[along]);
      return map_coordinates(consumer, load, dims);
    }
    reach[along] += step * (size - 1);
    if (reach[along] >= dims[along]) return std::nullopt;
    map.moves.emplace_back(along, step);
  }
  return map;
}

}  // namespace

std::optional<Stage> substitute(Stage consumer, Stage producer) {
  if (consumer.expr.terms.size() + producer.expr.terms.size() > kMaxInlinedTerms)
    return std::nullopt;
  // Lookups find their ids by the row, so they cannot move to a stage that counts other rows.
  const auto goes_by_row = [](const Load& load) { return load.width > 0; };
  if (consumer.dims[0] != producer.dims[0] && std::ranges::any_of(producer.loads, goes_by_row))
    return std::nullopt;
  producer.coalesce(0);
  const int buffer = producer.stores[0].at.operand;
  for (;;) {
    const auto found =
        std::ranges::find(consumer.loads, buffer, [](const Load& x) { return x.at.operand; });
    if (found == consumer.loads.end()) return consumer;
    // A gather or a lookup may read any row.
    if (found->kind != Load::Kind::kMemory) return std::nullopt;
    const auto replaced = static_cast<size_t>(found - consumer.loads.begin());
    const std::optional<CoordinateMap> map = map_coordinates(consumer, replaced, producer.dims);
    if (!map) return std::nullopt;

    Expr expr;
    std::vector<int> outer(consumer.loads.size());
    for (int i = 0; i < std::ssize(outer); ++i) outer[i] = expr.argument(i);
    std::vector<int> inner;
    for (Load load : producer.loads) {
      load.at = map->compose(load.at);
      inner.push_back(expr.argument(find_or_append(consumer.loads, load)));
    }
    outer[replaced] = expr.call(producer.expr, inner)[0];
    expr.results = expr.call(consumer.expr, outer);
    consumer.expr = std::move(expr);
    consumer.prune();
  }
}

}  // namespace lockstep
