// The constants and the rule that update_rows.cuh needs.
#include <algorithm>

#include "devices/cuda/kernels/embedded.h"
#include "devices/cuda/kernels/runs.h"
#include "devices/cuda/kernels/source_writer.h"

namespace lockstep::cuda {
namespace {

using Layout = UpdateRowsKernel;

class UpdateWriter {
 public:
  UpdateWriter(const UpdateRowsKernel& kernel, const KernelSpec& spec)
      : kernel_(kernel),
        operands_(spec.operands),
        out_(spec),
        entries_(operands_[Layout::kEntries].elements) {
    // A thread takes 16 bytes of a gradient, unless the states would then crowd its registers.
    const bool narrow = size_of(operands_[Layout::kGradient].dtype) == 2 &&
                        kernel_.wide_states() <= (kernel.width >= 128 ? 2 : 1);
    vector_ = std::min<int64_t>(narrow ? 8 : 4, kernel.width & -kernel.width);
  }

  KernelSource write() {
    const int64_t long_blocks = std::clamp<int64_t>(entries_ / (4 * kLongestMediumRun), 1, 528);
    const int64_t medium_blocks = std::clamp<int64_t>(entries_ / (32 * kLongestShortRun), 1, 528);
    // The number of runs is known only on the device, so fixed grids stride over them.
    const int64_t short_blocks = entries_ * kernel_.width / vector_ > 1 << 21 ? 4096 : 264;
    out_.line("constexpr u32 kWidth = {}, kVector = {}, kEntries = {}, kCountedColumns = {};",
              kernel_.width, vector_, entries_, kernel_.counted_columns);
    out_.line("constexpr u32 kBlockThreads = {}, kLongBlocks = {}, kMediumBlocks = {};",
              kBlockThreads, long_blocks, medium_blocks);
    out_.line("constexpr bool kWeighted = {}, kRowWise = {};", kernel_.sources >= 0,
              kernel_.row_wise);
    write_rule();
    out_.line("{}", kUpdateRowsText);
    if (kernel_.clears) write_clear();
    const int64_t blocks =
        long_blocks + medium_blocks +
        std::min<int64_t>(ceil_div(entries_ * kernel_.width / vector_, kBlockThreads),
                          short_blocks);
    out_.open_entry_point("update_rows", blocks);
    if (kernel_.condition >= 0) out_.line("if (*o{} == 0) return;", kernel_.condition);
    std::string members;
    for (int i = 0; i < kernel_.states; ++i) members += fmt::format("o{}, ", Layout::state(i));
    for (int i = 0; i < kernel_.scalars; ++i) members += fmt::format("*o{}, ", kernel_.scalar(i));
    out_.line("update_all_runs<{}>(o{}, {{o{}, o{}, {}}}, {{{}}});",
              name_of(operands_[Layout::kGradient].dtype), Layout::kRuns, Layout::kEntries,
              Layout::kGradient,
              kernel_.sources >= 0 ? fmt::format("o{}", kernel_.sources) : "nullptr", members);
    out_.close();
    return out_.finish();
  }

 private:
  void write_rule() {
    std::vector<std::string> arguments{"total[v]"};
    out_.open("struct Rule");
    for (int i = 0; i < kernel_.states; ++i) {
      out_.line("{}* state{};", name_of(operands_[Layout::state(i)].dtype), i);
      arguments.push_back(i < kernel_.wide_states() ? fmt::format("x{}[v]", i) : "of_row");
    }
    for (int i = 0; i < kernel_.scalars; ++i) {
      out_.line("f32 {};", arguments.emplace_back(fmt::format("scalar{}", i)));
    }
    arguments.emplace_back("mean_square");
    for (int i = 0; i < kernel_.wide_states(); ++i) out_.line("f32 x{}[kVector];", i);
    out_.line("f32 of_row;");

    out_.open("LOCKSTEP_INLINE void read_row_state(u64 row)");
    if (kernel_.row_wise) out_.line("of_row = state{}[row];", kernel_.wide_states());
    out_.close();
    out_.open("LOCKSTEP_INLINE void read(u64 row, u32 column)");
    for (int i = 0; !kernel_.clears && i < kernel_.wide_states(); ++i) {
      out_.line("load(x{0}, state{0} + row * kWidth + column);", i);
    }
    out_.close();
    write_apply(arguments);
    out_.close();
    out_.line(";");
  }

  void write_apply(const std::vector<std::string>& arguments) {
    out_.open("LOCKSTEP_INLINE void apply(u64 row, u32 column, const f32* total, f32 mean_square)");
    for (int i = 0; i < kernel_.states; ++i) out_.line("f32 y{}[kVector];", i);
    out_.line("#pragma unroll");
    out_.open("for (int v = 0; v < kVector; ++v)");
    const std::vector<std::string> results = out_.evaluate(kernel_.rule, arguments, "f32");
    for (int i = 0; i < kernel_.states; ++i) out_.line("y{}[v] = {};", i, results[i]);
    if (kernel_.counted_columns > 0)
      out_.line("if (column + v < kCountedColumns) y0[v] = x0[v] + total[v];");
    out_.close();
    for (int i = 0; i < kernel_.wide_states(); ++i)
      out_.line("store(state{0} + row * kWidth + column, y{0});", i);
    if (kernel_.row_wise)
      out_.line("if (column == 0) state{0}[row] = y{0}[0];", kernel_.wide_states());
    out_.close();
  }

  void write_clear() {
    const int64_t elements = operands_[Layout::kFirstState].elements;
    out_.open_entry_point("clear_rows", grid_blocks(elements));
    out_.open_grid_loop("0", std::to_string(elements));
    for (int i = 0; i < kernel_.states; ++i) out_.line("o{}[t] = {{}};", Layout::state(i));
    out_.close();
    out_.close();
  }

  const UpdateRowsKernel& kernel_;
  const std::vector<Operand>& operands_;
  SourceWriter out_;
  int64_t entries_;
  int64_t vector_ = 1;
};

}  // namespace

KernelSource write_source(const UpdateRowsKernel& kernel, const KernelSpec& spec) {
  return UpdateWriter(kernel, spec).write();
}

}  // namespace lockstep::cuda
