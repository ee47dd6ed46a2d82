// The operations of a Graph. Every op of a preset or an imported program lowers to these.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "core/collective.h"
#include "core/expr.h"
#include "core/tensor_type.h"

namespace lockstep {

struct TableWork;
struct Tensor;

// Where a row's bag of ids is in the batch, and what the ids mean.
struct BagSource {
  // An id column, or a place among the ragged slots.
  int column = 0;
  bool ragged = false;
  int64_t first_row = 0;
  int64_t padding_id = -1;
  bool trains_padding = false;
  // As SparseField says: the words that each id takes, the last of which may be its weight.
  int words = 1;
  bool weighted = false;
  // Rows, or else a list, each of whose elements is a bag of one id.
  Extent extent = Extent::rows();
  // For a sequence's tokens: takes the id that comes this much later.
  int shift = 0;

  bool operator==(const BagSource&) const = default;
};

// Whole numbers that follow from the batch, for each element of a list or for each row.
enum class IndexOf : uint8_t {
  // For tokens.
  kRow,
  kPosition,  // from 0, for the oldest
  kPlace,     // in the batch of all ranks, had every row all of its tokens
  kRowIfLast,
  // For rows.
  kLastToken,
  kLane,
  // For the ids of a bag.
  kTableRow,
  kFingerprint,  // the id itself if it has one word
  // For rows: the one that comes `shift` later among the rank's, going round.
  kLaterRow,
};

// The index of what does not exist.
inline constexpr uint32_t kNone = ~uint32_t{0};

// How each token of a sequence weighs the values of the others.
struct AttentionRule {
  int heads = 1;
  // A token sees itself and those before it.
  bool causal = true;
  // Multiplies the dot product of a query and a key.
  double scale = 1;
  // Weights are SiLU(score) / max_length, as in HSTU, and not a softmax.
  bool silu = false;
  // Unless 0, scores get a bias by the gap_bucket of two positions, and then one by that of two
  // times. All heads share them.
  int position_buckets = 0;
  int time_buckets = 0;

  int buckets() const { return position_buckets + time_buckets; }
  bool operator==(const AttentionRule&) const = default;
};

// The inputs of a softmax over candidates: `queries` and `keys` are matrices of one width, and the
// others have one value for each of their rows. A key is left out for a query that has its id, and
// if there are lanes, for a query of another lane.
struct CandidateInputs {
  enum : uint8_t { kQueries, kKeys, kQueryIds, kKeyIds, kKeyBias, kFirstOwn };
};

// What a matmul does to its result before it stores it.
enum class Epilogue : uint8_t {
  kNone,
  kBias,
  kRelu,
  kBiasRelu,
  // A ReLU's gradient, for CUDA only: the result is 0 past the live rows, and wherever the gate, a
  // tensor of the result's dims, is not above 0.
  kGate,
  // The kernel also gives each column's sum over every kRowsInColumnSum rows: a bias's gradient.
  kGateAndSums,
};

constexpr bool has_bias(Epilogue e) { return e == Epilogue::kBias || e == Epilogue::kBiasRelu; }
constexpr bool has_relu(Epilogue e) { return e == Epilogue::kRelu || e == Epilogue::kBiasRelu; }
constexpr bool has_gate(Epilogue e) { return e == Epilogue::kGate || e == Epilogue::kGateAndSums; }

namespace primitive {

// A section of the packed batch.
struct Input {
  // kIdWords has the u32 words of the id columns, each as an f64.
  enum class Section : uint8_t { kVotes, kDense, kIdWords };
  Section section;
  bool operator==(const Input&) const = default;
};

// The value that Graph::states()[index] has when the step starts.
struct State {
  int index;
  bool operator==(const State&) const = default;
};

struct Constant {
  double value;
  bool operator==(const Constant&) const = default;
};

// Each element's index.
struct Iota {
  bool operator==(const Iota&) const = default;
};

// Uniform in (0, 1), from the job's seed, the salt, the element's index in the batch of all ranks,
// and the first input, a step counter, if there is one. For tokens, the second is their kPlace.
struct Random {
  uint64_t salt;
  bool operator==(const Random&) const = default;
};

struct Reshape {
  bool operator==(const Reshape&) const = default;
};

// A Reshape between the rows and a list of their repeats, or between two such lists.
struct Regroup {
  bool operator==(const Regroup&) const = default;
};

struct Slice {
  int axis;
  int64_t begin;
  bool operator==(const Slice&) const = default;
};

struct Transpose {
  std::vector<int> permutation;
  bool operator==(const Transpose&) const = default;
};

// Repeats axes of size 1. The input has the result's rank.
struct Broadcast {
  bool operator==(const Broadcast&) const = default;
};

struct Concat {
  int axis;
  bool operator==(const Concat&) const = default;
};

// The inputs have the result's dims. If they and the result are i64, it computes in integers, which
// wrap around; kDiv then drops the fraction, and gives 0 for a divisor of 0.
struct Map {
  ScalarOp op;
  bool operator==(const Map&) const = default;
};

// The reduced axes remain, with size 1.
struct Reduce {
  Reduction reduction;
  std::vector<int> axes;
  bool operator==(const Reduce&) const = default;
};

// Inputs: two matrices, then the bias row or the gate if the epilogue has one.
struct Matmul {
  bool transpose_a = false;
  bool transpose_b = false;
  Epilogue epilogue = Epilogue::kNone;
  bool operator==(const Matmul&) const = default;
};

// A matmul in each row of the batch.
struct SliceMatmul {
  bool transpose_a = false;
  bool transpose_b = false;
  bool operator==(const SliceMatmul&) const = default;
};

// Inputs: a table, then ids as for ListEntries. The result is [rows, bags * width], or
// [elements, width] for a list, which is then the only bag.
struct Lookup {
  std::vector<BagSource> bags;
  bool operator==(const Lookup&) const = default;
};

// [rows, 1]: the number of ids in a ragged slot.
struct BagSize {
  int column;
  bool operator==(const BagSize&) const = default;
};

// u32[n]. `bag` names the list, or the ids.
struct Index {
  IndexOf what;
  BagSource bag;
  bool operator==(const Index&) const = default;
};

// Inputs: an f32 matrix, and an Index of its rows. kNone gives zeros.
struct Gather {
  bool operator==(const Gather&) const = default;
};

// Combines a matrix of tokens over each row's tokens, or else over each position's. A row without
// tokens gives zeros.
struct SegmentReduce {
  Reduction reduction = Reduction::kSum;
  bool by_position = false;
  bool operator==(const SegmentReduce&) const = default;
};

// Each token's queries, keys and values lie side by side in kProjections, head after head in each.
// kBias and kTimes are there if the rule needs them. The second result is [tokens, heads]: the log
// of each softmax's denominator.
struct Attention {
  enum : uint8_t { kProjections, kBias, kTimes };
  AttentionRule rule;
  bool operator==(const Attention&) const = default;
};

// Of the projections; the second result is that of the bias. The Attention's inputs come last.
struct AttentionGradient {
  enum : uint8_t { kGradient, kResult, kLogSums, kProjections, kBias, kTimes };
  AttentionRule rule;
  bool operator==(const AttentionGradient&) const = default;
};

// A softmax for each query, over its kPositive logit and query . key + bias for each key. The
// result is the sum of the keys, each times its probability, and the second result is the log of
// the denominator. The logits are never stored whole.
struct CandidateSoftmax : CandidateInputs {
  enum : uint8_t { kPositive = kFirstOwn, kLanes };
  bool operator==(const CandidateSoftmax&) const { return true; }
};

// Of the keys, given the gradient of the second result.
struct CandidateGradient : CandidateInputs {
  enum : uint8_t { kLogSums = kFirstOwn, kGradient, kLanes };
  bool operator==(const CandidateGradient&) const { return true; }
};

// Inputs: the value, then the tensors that `rule` gives gradients to.
struct CustomGradient {
  std::shared_ptr<std::function<std::vector<Tensor>(Tensor)>> rule;
  bool operator==(const CustomGradient&) const = default;
};

// The only way that ranks exchange values: any collective, on any ring. One that is `ordered`
// always runs, and runs after the ordered one that is its second input.
struct Communicate {
  Collective collective;
  bool ordered = false;
  bool operator==(const Communicate&) const = default;
};

// This rank's entries (see kEmptyEntry) for a gradient of `bags`. Input: the ids, laid out as
// RowEntriesKernel::ids, unless the batch has them.
struct ListEntries {
  std::vector<BagSource> bags;
  // The entries and gradient rows of this many ranks come before these.
  int ranks_before = 0;
  bool operator==(const ListEntries&) const = default;
};

// What the kernel of its input gives besides that node's value. For a ListEntries of weighted bags,
// that is RowEntriesKernel::sources.
struct SecondResult {
  bool operator==(const SecondResult&) const = default;
};

// The rows of matrices of any extents, live or not, one matrix after another: a table's gradient.
struct Stack {
  bool operator==(const Stack&) const = default;
};

// Says which table row each row of a gradient belongs to. Each number names one of the node's
// inputs, or is -1.
struct RowSource {
  // The gradient is that of a Lookup of these.
  std::vector<BagSource> bags;
  // This rank's ids. Without them, the ids are those in the batches of all ranks, or in this one's
  // alone if it is `local`.
  int ids = -1;
  bool local = false;
  // What kernels read. The list_entries pass adds them, unless a managed table brought its own.
  int entries = -1;
  int sources = -1;
  bool operator==(const RowSource&) const = default;
};

// Inputs: a gradient, then those of `rows`. The result is the table's whole gradient.
struct ScatterRows {
  RowSource rows;
  // Gives 1 in place of each sum, which tells the rows that have a gradient.
  bool marks = false;
  bool operator==(const ScatterRows&) const = default;
};

// Inputs: a gradient, `states` states and `scalars` scalars, then those of `rows` and `condition`.
// `rule` takes the first three in that order, and gives the states' new values.
struct UpdateRows {
  RowSource rows;
  int states = 0;
  int scalars = 0;
  Expr rule;
  // The last state has one value a row, and `rule` has a last argument: the row's mean squared
  // gradient.
  bool row_wise = false;
  // This many leading columns of the first state are counts, to which the gradient is added.
  int counted_columns = 0;
  // Unless -1, the number of a scalar input. Nothing is written if that input is 0.
  int condition = -1;
  bool operator==(const UpdateRows&) const = default;
};

// A kernel of core/table_work.h. One with an empty result is an effect, and runs after all lookups
// and before any row update.
struct TableCall {
  std::shared_ptr<const TableWork> work;
  // Whether it changes, in place, those of its inputs that are the table's states.
  bool writes_table = false;
  bool operator==(const TableCall&) const = default;
};

// Inputs: a State and its next value.
struct Assign {
  bool operator==(const Assign&) const = default;
};

struct Output {
  std::string name;
  bool operator==(const Output&) const = default;
};

}  // namespace primitive

using Primitive =
    std::variant<primitive::Input, primitive::State, primitive::Constant, primitive::Iota,
                 primitive::Random, primitive::BagSize, primitive::Reshape, primitive::Regroup,
                 primitive::Slice, primitive::Transpose, primitive::Broadcast, primitive::Concat,
                 primitive::Map, primitive::Reduce, primitive::Matmul, primitive::SliceMatmul,
                 primitive::Lookup, primitive::CustomGradient, primitive::Communicate,
                 primitive::ListEntries, primitive::SecondResult, primitive::Stack,
                 primitive::Index, primitive::Gather, primitive::SegmentReduce,
                 primitive::Attention, primitive::AttentionGradient, primitive::CandidateSoftmax,
                 primitive::CandidateGradient, primitive::ScatterRows, primitive::UpdateRows,
                 primitive::TableCall, primitive::Assign, primitive::Output>;

}  // namespace lockstep
