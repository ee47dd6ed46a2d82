// Sums the gradients of each table row's repeats, and updates the row once.
#include <algorithm>
#include <array>
#include <vector>

#include "devices/cpu/kernels/evaluator.h"
#include "devices/cpu/kernels/kernels.h"

namespace lockstep::cpu {
namespace {

class UpdateRows final : public Routine {
  using Layout = UpdateRowsKernel;

 public:
  UpdateRows(const UpdateRowsKernel& kernel, const KernelSpec& spec, Processor processor)
      : kernel_(kernel),
        spec_(spec),
        moves_(processor.simd.moves),
        workers_(processor.workers),
        arguments_(static_cast<int>(spec.operands.size()) - Layout::kGradient -
                   (kernel.gated ? 1 : 0)),
        chunk_rows_(std::clamp<int64_t>(kChunkElements / kernel.width, 1, kMostChunkRows)),
        evaluator_(kernel.rule, uniform_arguments(), chunk_rows_ * kernel.width, processor.simd) {}

  void run(Operands operands) override {
    if (kernel_.gated && *as<float>(operands.back()) == 0) return;
    for (int i = 0; kernel_.clears && i < kernel_.states; ++i) {
      std::fill_n(state(operands, i), spec_.operands[Layout::kFirstState + i].elements, 0);
    }
    const int64_t count = std::max<int64_t>(*as<uint32_t>(operands[Layout::kRuns]), 1) - 1;
    const int64_t task_rows = kTaskChunks * chunk_rows_;
    const int64_t cycles = count * kernel_.states * (kernel_.width + 20);
    workers_.for_each(ceil_div(count, task_rows), cycles, [&](int64_t task) {
      update_runs(operands, task * task_rows, std::min((task + 1) * task_rows, count));
    });
  }

 private:
  static constexpr int64_t kChunkElements = 512;
  static constexpr int64_t kMostChunkRows = 64;
  static constexpr int64_t kTaskChunks = 8;
  using Frame = Evaluator<float>::Frame;
  using Rows = std::array<uint32_t, kMostChunkRows>;

  // The gradient and the states are arrays, and the rest scalars.
  std::vector<bool> uniform_arguments() const {
    std::vector<bool> uniform(arguments_, true);
    std::fill_n(uniform.begin(), 1 + kernel_.states, false);
    return uniform;
  }

  static float* state(Operands operands, int index) {
    return as<float>(operands[Layout::kFirstState + index]);
  }

  void update_runs(Operands operands, int64_t begin, int64_t end) const {
    const Frame frame = evaluator_.frame();
    for (int i = 1 + kernel_.states; i < arguments_; ++i) {
      *frame.values[i] = *as<float>(operands[Layout::kGradient + i]);
    }
    const uint32_t* bounds = as<uint32_t>(operands[Layout::kRuns]) + 1;
    // One chunk's rows come from memory while the chunk before it is updated.
    Rows next = fetch_rows(operands, bounds + begin, std::min(chunk_rows_, end - begin));
    for (int64_t first = begin; first < end;) {
      const Rows rows = next;
      const int64_t count = std::min(chunk_rows_, end - first);
      sum_gradients(operands, bounds + first, count, frame.values[0]);
      first += count;
      next = fetch_rows(operands, bounds + first, std::min(chunk_rows_, end - first));
      for (int i = 0; i < kernel_.states; ++i) {
        moves_.gather_rows(frame.values[1 + i], state(operands, i), kernel_.width, rows.data(),
                           count);
      }
      evaluator_.run(frame, count * kernel_.width);
      for (int i = 0; i < kernel_.states; ++i) {
        moves_.scatter_rows(state(operands, i), frame.values[evaluator_.result(i)], kernel_.width,
                            rows.data(), count);
      }
    }
  }

  Rows fetch_rows(Operands operands, const uint32_t* bounds, int64_t count) const {
    Rows rows{};
    for (int64_t i = 0; i < count; ++i) {
      rows[i] = as<uint64_t>(operands[Layout::kEntries])[bounds[i]] >> 32;
      for (int s = 0; s < kernel_.states; ++s) {
        prefetch_row(state(operands, s) + rows[i] * kernel_.width, kernel_.width);
      }
    }
    return rows;
  }

  void sum_gradients(Operands operands, const uint32_t* bounds, int64_t count, float* to) const {
    const int64_t width = kernel_.width;
    const uint64_t* entries = as<uint64_t>(operands[Layout::kEntries]);
    const auto sum = [&]<typename Element>(const Element* gradient) {
      if constexpr (std::is_same_v<Element, float>) {
        moves_.sum_rows(to, gradient, width, entries, nullptr, bounds, count);
      } else {
        std::fill_n(to, count * width, 0);
        for (int64_t row = 0; row < count; ++row) {
          for (uint32_t entry = bounds[row]; entry < bounds[row + 1]; ++entry) {
            const Element* values = gradient + static_cast<uint32_t>(entries[entry]) * width;
            for (int64_t j = 0; j < width; ++j) to[row * width + j] += convert<float>(values[j]);
          }
        }
      }
    };
    with_elements(spec_.operands[Layout::kGradient].dtype, operands[Layout::kGradient], sum);
  }

  const UpdateRowsKernel& kernel_;
  const KernelSpec& spec_;
  const MoveLoops& moves_;
  Workers& workers_;
  int arguments_;
  int64_t chunk_rows_;
  Evaluator<float> evaluator_;
};

}  // namespace

std::unique_ptr<Routine> prepare(const UpdateRowsKernel& kernel, const KernelSpec& spec,
                                 Processor processor) {
  return std::make_unique<UpdateRows>(kernel, spec, processor);
}

}  // namespace lockstep::cpu
