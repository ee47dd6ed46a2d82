// Sums the gradients of each table row's repeats, and updates the row once.
#include <algorithm>
#include <array>
#include <vector>

#include "devices/cpu/kernels/evaluator.h"
#include "devices/cpu/kernels/kernels.h"

namespace lockstep::cpu {
namespace {

class UpdateRows {
  using Layout = UpdateRowsKernel;

 public:
  UpdateRows(const UpdateRowsKernel& kernel, const KernelSpec& spec, Processor processor)
      : kernel_(kernel),
        spec_(spec),
        moves_(processor.simd.moves),
        workers_(processor.workers),
        chunk_rows_(std::clamp<int64_t>(kChunkElements / kernel.width, 1, kMostChunkRows)),
        evaluator_(kernel.rule, uniform_arguments(), chunk_rows_ * kernel.width, processor.simd) {}

  void operator()(Operands operands) const {
    if (kernel_.condition >= 0 && *as<float>(operands[kernel_.condition]) == 0) return;
    for (int i = 0; kernel_.clears && i < kernel_.states; ++i) {
      const Operand& cleared = spec_.operands[Layout::state(i)];
      std::fill_n(operands[Layout::state(i)], cleared.elements * size_of(cleared.dtype),
                  std::byte{0});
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

  std::vector<bool> uniform_arguments() const {
    std::vector<bool> uniform(1 + kernel_.states + kernel_.scalars + (kernel_.row_wise ? 1 : 0));
    std::fill_n(uniform.begin() + 1 + kernel_.states, kernel_.scalars, true);
    return uniform;
  }

  static float* state(Operands operands, int index) {
    return as<float>(operands[Layout::state(index)]);
  }

  void update_runs(Operands operands, int64_t begin, int64_t end) const {
    const Frame frame = evaluator_.frame();
    for (int i = 0; i < kernel_.scalars; ++i) {
      *frame.values[1 + kernel_.states + i] = *as<float>(operands[kernel_.scalar(i)]);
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
      apply_rule(operands, frame, {rows.data(), static_cast<size_t>(count)});
    }
  }

  void apply_rule(Operands operands, const Frame& frame, std::span<const uint32_t> rows) const {
    thread_local std::vector<float> counts;
    const int64_t width = kernel_.width;
    const int64_t count = std::ssize(rows);
    for (int i = 0; !kernel_.clears && i < kernel_.wide_states(); ++i) {
      moves_.gather_rows(frame.values[1 + i], state(operands, i), width, rows.data(), count);
    }
    if (kernel_.row_wise) spread_row_values(operands, frame, rows);
    const int counted = kernel_.counted_columns;
    counts.resize(count * counted);
    for (int64_t i = 0; i < count * counted; ++i) {
      const int64_t at = i / counted * width + i % counted;
      counts[i] = frame.values[1][at] + frame.values[0][at];
    }
    evaluator_.run(frame, count * width);
    for (int i = 0; i < kernel_.wide_states(); ++i)
      store_rows(operands, i, frame.values[evaluator_.result(i)], rows);
    for (int64_t i = 0; i < count * counted; ++i)
      state(operands, 0)[rows[i / counted] * width + i % counted] = counts[i];
    for (int64_t i = 0; kernel_.row_wise && i < count; ++i) {
      state(operands, kernel_.wide_states())[rows[i]] =
          frame.values[evaluator_.result(kernel_.wide_states())][i * width];
    }
  }

  // Sums that go to other ranks may have 16 bits.
  void store_rows(Operands operands, int index, const float* values,
                  std::span<const uint32_t> rows) const {
    const int64_t width = kernel_.width;
    const auto store = [&]<typename Element>(Element* to) {
      if constexpr (std::is_same_v<Element, float>) {
        moves_.scatter_rows(to, values, width, rows.data(), std::ssize(rows));
      } else {
        for (int64_t i = 0; i < std::ssize(rows); ++i) {
          std::transform(values + i * width, values + (i + 1) * width, to + rows[i] * width,
                         convert<Element, float>);
        }
      }
    };
    with_elements(spec_.operands[Layout::state(index)].dtype, operands[Layout::state(index)],
                  store);
  }

  // Repeats each row's own state, and its mean squared gradient, in all its columns.
  void spread_row_values(Operands operands, const Frame& frame,
                         std::span<const uint32_t> rows) const {
    const int64_t width = kernel_.width;
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      const float* gradient = frame.values[0] + i * width;
      float squares = 0;
      for (int64_t j = kernel_.counted_columns; j < width; ++j)
        squares += gradient[j] * gradient[j];
      std::fill_n(frame.values[kernel_.states] + i * width, width,
                  state(operands, kernel_.wide_states())[rows[i]]);
      std::fill_n(frame.values[1 + kernel_.states + kernel_.scalars] + i * width, width,
                  squares / static_cast<float>(width - kernel_.counted_columns));
    }
  }

  Rows fetch_rows(Operands operands, const uint32_t* bounds, int64_t count) const {
    Rows rows{};
    for (int64_t i = 0; i < count; ++i) {
      rows[i] = as<uint64_t>(operands[Layout::kEntries])[bounds[i]] >> 32;
      for (int s = 0; !kernel_.clears && s < kernel_.wide_states(); ++s) {
        prefetch_row(state(operands, s) + rows[i] * kernel_.width, kernel_.width);
      }
    }
    return rows;
  }

  void sum_gradients(Operands operands, const uint32_t* bounds, int64_t count, float* to) const {
    const int64_t width = kernel_.width;
    const uint64_t* entries = as<uint64_t>(operands[Layout::kEntries]);
    const uint64_t* sources =
        kernel_.sources < 0 ? nullptr : as<uint64_t>(operands[kernel_.sources]);
    const auto sum = [&]<typename Element>(const Element* gradient) {
      if constexpr (std::is_same_v<Element, float>) {
        if (!sources) return moves_.sum_rows(to, gradient, width, entries, nullptr, bounds, count);
      }
      std::fill_n(to, count * width, 0);
      for (int64_t row = 0; row < count; ++row) {
        for (uint32_t entry = bounds[row]; entry < bounds[row + 1]; ++entry) {
          uint64_t source = static_cast<uint32_t>(entries[entry]);
          if (sources) source = sources[source];
          const float weight =
              sources ? std::bit_cast<float>(static_cast<uint32_t>(source >> 32)) : 1;
          const Element* values = gradient + static_cast<uint32_t>(source) * width;
          for (int64_t j = 0; j < width; ++j)
            to[row * width + j] += weight * convert<float>(values[j]);
        }
      }
    };
    with_elements(spec_.operands[Layout::kGradient].dtype, operands[Layout::kGradient], sum);
  }

  const UpdateRowsKernel& kernel_;
  const KernelSpec& spec_;
  const MoveLoops& moves_;
  Workers& workers_;
  int64_t chunk_rows_;
  Evaluator<float> evaluator_;
};

}  // namespace

Routine prepare(const UpdateRowsKernel& kernel, const KernelSpec& spec, Processor processor) {
  return UpdateRows(kernel, spec, processor);
}

}  // namespace lockstep::cpu
