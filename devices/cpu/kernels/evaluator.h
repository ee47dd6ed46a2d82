#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "core/expr.h"
#include "devices/cpu/kernels/simd.h"

namespace lockstep::cpu {

// Runs an Expr over arrays that fit the first-level cache, one operation at a time. Values are
// numbered, the arguments first. Several threads may use it at once.
template <typename T>
class Evaluator {
 public:
  // An argument that is `uniform` is one number, which stands for all. Results are always arrays.
  Evaluator(const Expr& expr, std::vector<bool> uniform, int64_t capacity, const Simd& simd);

  // Where each value is, in this thread's memory, which the next call of any evaluator reuses. A
  // caller may point an argument, or a computed value, at an array of its own instead.
  struct Frame {
    T** values;
    // As `values` was at first.
    T* const* homes;
  };
  Frame frame() const;

  void run(const Frame& frame, int64_t count) const {
    for (const Step& step : steps_) {
      step.loop(frame.values[step.to], frame.values[step.from[0]], frame.values[step.from[1]],
                frame.values[step.from[2]], uniform_[step.to] ? 1 : count);
    }
  }

  int result(size_t number) const { return results_[number]; }
  // The highest value that is computed from this one; a result is needed after all of them.
  int last_use(int value) const { return last_use_[value]; }
  int values() const { return static_cast<int>(uniform_.size()); }
  int64_t operations() const { return std::ssize(steps_); }

 private:
  struct Step {
    MapLoop<T> loop;
    int to;
    std::array<int, 3> from;
  };

  int add_step(ScalarOp op, std::span<const int> operands, bool spreads, const Simd& simd);
  void place_values(int arguments, int64_t capacity);

  std::vector<bool> uniform_;
  std::vector<std::pair<int, T>> constants_;
  std::vector<Step> steps_;
  std::vector<int> results_;
  std::vector<int> last_use_;
  std::vector<int64_t> offsets_;
  int64_t elements_ = 0;
};

}  // namespace lockstep::cpu
