// What each kind of Initializer draws, written once for tensors and for the rows of managed tables.
#pragma once

#include "core/state_spec.h"

namespace lockstep {

// `draws.uniform(n)` is draw number n. `Draws` also has the functions used here, and the type of
// `Number` that its values combine with.
template <typename Draws>
#ifdef __CUDACC__
__device__
#endif
    auto
    draw_first_value(const Initializer& initializer, const Draws& draws) {
  using Number = typename Draws::Number;
  const auto normal = [&](int n) {
    constexpr Number kTurn = 6.283185307179586;
    const auto radius = Draws::sqrt(-2 * Draws::log(draws.uniform(2 * n)));
    return radius * Draws::cos(kTurn * draws.uniform(2 * n + 1));
  };
  const auto a = static_cast<Number>(initializer.a);
  const auto b = static_cast<Number>(initializer.b);
  switch (initializer.kind) {
    case Initializer::Kind::kConstant: return draws.constant(a);
    case Initializer::Kind::kUniform:
      return a + static_cast<Number>(initializer.b - initializer.a) * draws.uniform(0);
    case Initializer::Kind::kNormal: return a + b * normal(0);
    case Initializer::Kind::kTruncatedNormal: break;
  }
  // Four draws all miss for one element in 200,000, which then takes the mean.
  auto accepted = draws.constant(0);
  for (int n = 0; n < 4; ++n) {
    const auto candidate = normal(n);
    accepted = Draws::select(Draws::abs(candidate) < 2, candidate, accepted);
  }
  return a + b * accepted;
}

}  // namespace lockstep
