// A program's integer ops are first written in f64, like its others. Those that have an integer
// form are then written again in i64, which is exact over all 64 bits. The rest are exact below
// 2^53: a step in which one leaves that range is refused on the host before its results are used.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/builder.h"

namespace lockstep::ops {

// Integers below 2 to these powers are exact, and no larger integer rounds to one of them.
inline constexpr int kFloatBits = 24;
inline constexpr int kDoubleBits = 53;
inline constexpr int kInt32Bits = 31;

class ExactIntegers {
 public:
  // No number has over `bits` bits where the graph will run. The graph must outlive this.
  ExactIntegers(Graph& graph, int bits) : graph_(graph), bits_(bits) {}

  int bits() const { return bits_; }
  // The same integers, computed in i64 from ones that are exact. A null tensor if some op on the
  // way has no such form, or the graph will run without i64.
  Tensor in_64_bits(Tensor x) { return bits_ < kDoubleBits ? Tensor{} : retyped(x, 0); }

  // Whether the graph alone shows that `x` is below 2^bits in size.
  bool is_known_below(Tensor x, int bits);
  // Refuses a step that uses `result` while an element of `x` is NaN, or 2^bits or more in size.
  // `advice` ends the message, if the usual advice does not apply.
  void require_below(Tensor x, int bits, Tensor result, const std::string& advice = "");
  // The same while an element of `faults` is 1. `reason` follows the op's name.
  void require_none(Tensor faults, Tensor result, const std::string& reason);

  // Once the step has all its other effects.
  void output_refusals();
  // For a graph that cannot refuse: `scores`, but NaN in each row that would be refused.
  Tensor nan_where_refused(Tensor scores);

 private:
  struct Check {
    Tensor x;
    int bits;
    Tensor result;
    std::string source;
    std::string reason;

    // f32: 1 for each element that fails.
    Tensor faults() const;
  };

  double bound_of(int id) const;
  Tensor retyped(Tensor x, int depth);
  Tensor retyped_op(Tensor x, int depth);

  Graph& graph_;
  int bits_;
  // For each node so far, a size that no element exceeds.
  std::vector<double> bounds_;
  std::vector<Check> checks_;
  std::map<int, Tensor> retyped_;
};

}  // namespace lockstep::ops
