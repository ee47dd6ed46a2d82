// What a device is asked to compile. Operands are numbered, and bound to memory later. Each kind of
// kernel names the numbers of its operands: in constants, or in members if they vary.
#pragma once

#include <cstdint>
#include <memory>
#include <variant>
#include <vector>

#include "core/batch.h"
#include "core/batch_lists.h"
#include "core/stage.h"

namespace lockstep {

struct Operand {
  DType dtype = DType::kF32;
  int64_t elements = 0;
  bool reads = false;
  bool writes = false;
};

// Independent groups in one launch.
struct LoopsKernel {
  std::vector<LoopGroup> groups;
};

inline constexpr int64_t kRowsInColumnSum = 64;

// The result is [m, n]. The bias, [n], and the gate have the result's dtype, and the sums are f32.
struct MatmulKernel {
  static constexpr int kA = 0, kB = 1, kResult = 2;
  // These follow if the epilogue needs them. No epilogue has both a bias and a gate.
  static constexpr int kBias = 3, kGate = 3, kBatch = 4, kColumnSums = 5;

  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  bool transpose_a = false;
  bool transpose_b = false;
  Epilogue epilogue = Epilogue::kNone;
  bool allow_tf32 = false;
  // Unless -1, an operand with the live count of m, or of k if `a` is transposed. Only a CPU gets
  // it: a GPU's library takes its sizes from the host.
  int live = -1;
};

// An entry says which gradient row belongs to which table row: (table row << 32) | gradient row.
inline constexpr uint64_t kEmptyEntry = ~uint64_t{0};

// The entries of one-id bags come first, by row and then by bag. One for each ragged word follows.
// Then comes one for each element of each list. Entries with no id are empty.
struct RowEntriesKernel {
  static constexpr int kEntries = 0, kBatch = 1;

  std::vector<BagSource> bags;
  // The gradient row of this rank's first bag.
  int64_t first_gradient_row = 0;
  // If not -1, an operand that has each id in place of its first word: u32[rows * id_columns], then
  // one for each ragged word. Weights are still the batch's.
  int ids = -1;
  // If not -1, an operand that gets a source for each entry: (f32 weight << 32) | gradient row.
  // Entries then hold the source's number, from `first_entry`, in place of the gradient row.
  int sources = -1;
  int64_t first_entry = 0;
  // Operands, each with a list's IndexOf::kTableRow. Their gradient rows follow those of the bags.
  std::vector<int> lists;
};

// Brings the entries of each table row together, in their order. The u32 runs say where each row's
// entries are, in a format that is the device's own.
struct SortEntriesKernel {
  static constexpr int kEntries = 0, kSorted = 1, kRuns = 2;

  static constexpr int64_t run_words(int64_t entries) { return 4 * (entries + entries / 128 + 2); }

  int row_bits = 32;
};

// Sums each run's gradient rows, in an order that depends on the run alone, and applies `rule` as
// primitive::UpdateRows says.
struct UpdateRowsKernel {
  static constexpr int kEntries = 0, kRuns = 1, kGradient = 2, kFirstState = 3;
  static int state(int index) { return kFirstState + index; }
  int scalar(int index) const { return kFirstState + states + index; }
  // The states that have a value for each column of the table.
  int wide_states() const { return states - (row_wise ? 1 : 0); }

  int64_t width = 0;
  int states = 0;
  int scalars = 0;
  Expr rule;
  // Fills the states with zeros first.
  bool clears = false;
  bool row_wise = false;
  int counted_columns = 0;
  // Operands, or -1: a scalar that is 0 if nothing may be written, and the entries' sources.
  int condition = -1;
  int sources = -1;
};

// As primitive::Index.
struct IndexKernel {
  static constexpr int kResult = 0, kBatch = 1;

  IndexOf what = IndexOf::kRow;
  BagSource bag;
  // The bag's, unless its extent is the rows.
  ListLayout list;
  // Where this rank's rows begin among those of all ranks.
  int64_t first_row = 0;
  // As RowEntriesKernel::ids. Drawn ids are its last.
  int ids = -1;
};

// As primitive::SegmentReduce.
struct SegmentKernel {
  static constexpr int kResult = 0, kBatch = 1, kTokens = 2;

  primitive::SegmentReduce op;
  ListLayout list;
  int64_t width = 0;
};

// As primitive::Attention and AttentionGradient. Sums are f32, and their order is fixed.
struct AttentionKernel {
  static constexpr int kBatch = 0, kProjections = 1, kResult = 2, kLogSums = 3;
  // Of the backward pass. The last two are working memory: f32[tokens, heads], and the bias's
  // gradient in parts, f32[parts(), buckets].
  static constexpr int kGradient = 4, kProjectionsGradient = 5, kBiasGradient = 6, kCorrections = 7,
                       kBiasParts = 8;
  // The fewest tokens whose share of the bias's gradient is one part.
  static constexpr int64_t kTokensInPart = 16;

  int64_t parts(int64_t rows) const {
    return rows * rule.heads * ceil_div(list.spec.max_length, kTokensInPart);
  }

  AttentionRule rule;
  ListLayout list;
  int64_t head_width = 0;
  bool backward = false;
  bool allow_tf32 = false;
  // Operands, or -1.
  int bias = -1;
  int times = -1;
};

// As primitive::CandidateSoftmax and CandidateGradient, whose inputs are its first operands.
struct CandidateKernel : CandidateInputs {
  static constexpr int kPositive = kFirstOwn, kLogSums = 6, kResult = 7, kBatch = 8;
  // The backward pass has the gradient for the positive logits.
  static constexpr int kGradient = kPositive;
  // Working memory: the result of each part, and then the log sums of each.
  static constexpr int kParts = 9;

  int64_t result_rows() const { return backward ? keys : queries; }
  int64_t working_floats() const { return parts > 1 ? parts * result_rows() * (width + 1) : 1; }

  int64_t queries = 0;
  int64_t keys = 0;
  int64_t width = 0;
  // Where the batch has their live counts.
  int64_t live_queries_at = 0;
  int64_t live_keys_at = 0;
  bool backward = false;
  bool allow_tf32 = false;
  // A GPU takes a query's keys, or in the backward pass a key's queries, in this many runs side by
  // side.
  int64_t parts = 1;
  // An operand, or -1.
  int lanes = -1;
};

// Compares a block of scores, [rows, columns], with the best so far. core/rank_work.h has its
// operands.
struct RankKernel {
  int64_t rows = 0;
  int64_t columns = 0;
  // Each row is shared among this many lanes, each of which keeps its own `top` best.
  int64_t lanes = 1;
  int64_t top = 0;
};

// core/table_work.h names the inputs.
struct TableKernel {
  static constexpr int kResult = 0, kBatch = 1, kFirstInput = 2;

  std::shared_ptr<const TableWork> work;
};

// How a kernel finds its way in the packed batch.
struct BatchAccess {
  // -1 if the kernel does not read the batch.
  int operand = -1;
  BatchLayout layout;
  int id_columns = 0;
  int ragged_slots = 0;
};

using KernelBody = std::variant<LoopsKernel, MatmulKernel, RowEntriesKernel, SortEntriesKernel,
                                UpdateRowsKernel, TableKernel, IndexKernel, SegmentKernel,
                                AttentionKernel, CandidateKernel, RankKernel>;

struct KernelSpec {
  KernelBody body;
  std::vector<Operand> operands;
  BatchAccess batch;
  // Nothing in its step needs it soon, so it takes only the room that other launches leave.
  bool yields = false;
};

}  // namespace lockstep
