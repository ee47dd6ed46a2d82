#pragma once

#include <fmt/core.h>

#include <string>
#include <vector>

#include "core/lists.h"
#include "devices/cuda/kernels/source.h"

namespace lockstep::cuda {

// The parts of a source that all generated kernels share. Operand i is called `o<i>`.
class SourceWriter {
 public:
  explicit SourceWriter(const KernelSpec& spec) : spec_(spec) {}

  const KernelSpec& spec() const { return spec_; }

  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    append(fmt::format(format, std::forward<Args>(args)...));
  }
  // A line that opens a block, which `close` ends.
  template <typename... Args>
  void open(fmt::format_string<Args...> format, Args&&... args) {
    append(fmt::format(format, std::forward<Args>(args)...) + " {");
    ++depth_;
  }
  void close();

  // Opens a kernel. If it reads the batch, it can use `live`, `ids`, `offsets` and `ragged_ids`.
  void open_entry_point(const std::string& name, int64_t blocks) {
    open_entry_point({name, blocks}, kBlocksPerMultiprocessor);
  }
  // A thread gets so few registers that `resident` blocks fit a multiprocessor.
  void open_entry_point(EntryPoint entry, int resident);
  // An expression for the u32 words, or the i64 count, at that byte of the batch.
  std::string words_at(int64_t offset) const;
  std::string count_at(int64_t offset) const;

  // Opens a loop in which the grid's threads take each `t` from `begin` to `end`.
  void open_grid_loop(const std::string& begin, const std::string& end);
  // The ids of one-id and of ragged bags: those of `operand`, or the batch's if that is -1.
  static std::string ids(int operand);
  std::string ragged_ids(int operand) const;

  // Defines the expression's terms, of `type`, and returns the results' names.
  std::vector<std::string> evaluate(const Expr& expr, const std::vector<std::string>& arguments,
                                    const std::string& type);
  // An expression for values[index]: arithmetic if they are evenly spaced, and else a table.
  std::string element_of(const std::vector<int64_t>& values, const std::string& index);
  template <typename Field>
  std::string bag_field(const std::vector<BagSource>& bags, Field BagSource::* field,
                        const std::string& index) {
    return element_of(map_each(bags, [&](const BagSource& bag) -> int64_t { return bag.*field; }),
                      index);
  }

  KernelSource finish() const;

 private:
  // Left to itself, the compiler saves registers by not overlapping loads.
  static constexpr int kBlocksPerMultiprocessor = 4;

  void append(const std::string& text);

  const KernelSpec& spec_;
  std::vector<std::vector<int64_t>> tables_;
  std::vector<EntryPoint> entry_points_;
  std::string body_;
  size_t depth_ = 0;
};

// Writes the block's work on one stage of its tile. In scope are `tile`, `first_row`, and the
// group's scratch as `s<i>`. The work starts at `first_thread`, which moves past it, so that small
// stages run side by side.
void write_stage(SourceWriter& out, const LoopGroup& group, const Stage& stage,
                 int64_t& first_thread);
// Writes the stage for tensor cores instead, if it is a matmul in each row and may use them.
bool write_slice_product(SourceWriter& out, const LoopGroup& group, const Stage& stage);

// The blocks of a grid loop that has up to `threads` turns.
int64_t grid_blocks(int64_t threads);

// The exact value, as `type`.
std::string literal(double value, const std::string& type);

}  // namespace lockstep::cuda
