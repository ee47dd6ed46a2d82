#include "core/rank_work.h"
#include "devices/cpu/kernels/kernels.h"

namespace lockstep::cpu {

Routine prepare(const RankKernel& kernel, const KernelSpec&, Processor processor) {
  return [&kernel, processor](Operands operands) {
    const RankOperands on{as<uint32_t>(operands[0]),   as<float>(operands[1]),
                          as<uint32_t>(operands[2]),   as<uint32_t>(operands[3]),
                          as<RankedItem>(operands[4]), as<uint32_t>(operands[5]),
                          as<RankedItem>(operands[6])};
    processor.workers.for_each(kernel.rows * kernel.lanes, kernel.rows * kernel.columns,
                               [&](int64_t i) {
                                 rank_lane(on, i / kernel.lanes, i % kernel.lanes, kernel.columns,
                                           kernel.lanes, kernel.top);
                               });
  };
}

}  // namespace lockstep::cpu
