// An imported program treats each slot on its own, and joins the results. With hundreds of slots,
// a stage for each piece would make a kernel that takes many seconds to compile.
#include <algorithm>
#include <span>
#include <utility>

#include "compiler/emit.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewriter.h"

namespace lockstep {
namespace {

using namespace primitive;
using Pieces = std::span<const Tensor>;

constexpr size_t kLongestPattern = 4;
constexpr int64_t kFewestRepeats = 32;

const Slice* as_columns(Tensor x) {
  const auto* slice = node_of(x).as<Slice>();
  return slice && slice->axis == 1 ? slice : nullptr;
}

// How many columns further `next` lies than `x` in one matrix: 0 if it is `x`, and otherwise -1
// unless it is a later slice like `x` that does not overlap it.
int64_t pitch_between(Tensor x, Tensor next) {
  if (x.id == next.id) return 0;
  if (!as_columns(x) || !as_columns(next) || node_of(x).inputs != node_of(next).inputs ||
      x.dim(1) != next.dim(1)) {
    return -1;
  }
  const int64_t pitch = as_columns(next)->begin - as_columns(x)->begin;
  return pitch >= x.dim(1) ? pitch : -1;
}

// How often the first `length` pieces repeat, each at a pitch of its own.
int64_t count_repeats(Pieces pieces, size_t length) {
  int64_t repeats = std::ssize(pieces) / static_cast<int64_t>(length);
  for (size_t i = 0; i < length && repeats > 1; ++i) {
    const auto piece = [&](int64_t repeat) { return pieces[repeat * length + i]; };
    const int64_t pitch = pitch_between(piece(0), piece(1));
    if (pitch < 0) return 1;
    if (pitch > 0) repeats = std::min(repeats, input_of(piece(0), 0).dim(1) / pitch);
    for (int64_t next = 2; next < repeats; ++next) {
      if (pitch_between(piece(next - 1), piece(next)) != pitch) repeats = next;
    }
  }
  return repeats;
}

// [rows, repeats, width]: `first` and those that follow it.
Tensor all_repeats(Tensor first, int64_t pitch, int64_t repeats) {
  const int64_t rows = first.dim(0);
  const int64_t width = first.dim(1);
  if (pitch == 0) {
    return broadcast(reshape(first, {rows, 1, width}),
                     {.dims = {rows, repeats, width}, .batched = first.type().batched});
  }
  const Tensor matrix = input_of(first, 0);
  const int64_t begin = as_columns(first)->begin;
  const int64_t window = std::max<int64_t>(begin + width - pitch, 0);
  const Tensor slots = slice(matrix, 1, window, window + repeats * pitch);
  return slice(reshape(slots, {rows, repeats, pitch}), 2, begin - window, begin - window + width);
}

// Takes one piece, or a run of repeats, from the front.
Tensor take_front(Pieces& pieces) {
  for (size_t length = 1; length <= kLongestPattern; ++length) {
    const int64_t repeats = count_repeats(pieces, length);
    if (repeats < kFewestRepeats) continue;
    std::vector<Tensor> pattern;
    for (size_t i = 0; i < length; ++i) {
      pattern.push_back(
          all_repeats(pieces[i], pitch_between(pieces[i], pieces[length + i]), repeats));
    }
    pieces = pieces.subspan(repeats * length);
    return reshape(concat(pattern, 2), {pattern[0].dim(0), -1});
  }
  return std::exchange(pieces, pieces.subspan(1)).front();
}

}  // namespace

Graph fold_repeats(const Graph& graph, const CompileOptions&) {
  return Rewriter::run(graph, [&](Rewriter& rewriter, int id) -> Tensor {
    const Node& node = graph[id];
    if (node.op != Primitive(Concat{1}) || node.type.rank() != 2) return {};
    const std::vector<Tensor> pieces = rewriter.inputs(id);
    std::vector<Tensor> folded;
    for (Pieces left = pieces; !left.empty();) folded.push_back(take_front(left));
    return folded.size() == pieces.size() ? Tensor{} : cast(concat(folded, 1), node.type.dtype);
  });
}

}  // namespace lockstep
