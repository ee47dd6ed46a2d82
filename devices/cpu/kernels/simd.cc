#include "devices/cpu/kernels/simd.h"

#define LOCKSTEP_DECLARE_SET(name)                                    \
  namespace name {                                                    \
  extern const ArrayLoops kArrayLoops;                                \
  extern const MoveLoops kMoveLoops;                                  \
  extern const ProductLoops kProductLoops;                            \
  constexpr Simd kSet{#name, kArrayLoops, kMoveLoops, kProductLoops}; \
  }

namespace lockstep::cpu {

LOCKSTEP_DECLARE_SET(portable)
#ifdef __x86_64__
LOCKSTEP_DECLARE_SET(avx2)
LOCKSTEP_DECLARE_SET(avx512)
#endif

const std::vector<Simd>& instruction_sets() {
  static const std::vector<Simd> kSets = [] {
    std::vector<Simd> sets;
#ifdef __x86_64__
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                      __builtin_cpu_supports("bmi");
    if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
      sets.push_back(avx512::kSet);
    }
    if (avx2) sets.push_back(avx2::kSet);
#endif
    sets.push_back(portable::kSet);
    return sets;
  }();
  return kSets;
}

}  // namespace lockstep::cpu
