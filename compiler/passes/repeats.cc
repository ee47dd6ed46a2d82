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
// The tensors at the same position in each repeat of a pattern.
using Series = Tensors;

constexpr size_t kLongestPattern = 4;
constexpr size_t kFewestRepeats = 32;
constexpr int kDeepestMap = 4;

Series series_at(std::span<const Tensor> pieces, size_t place, size_t length, size_t repeats) {
  Series series(repeats);
  for (size_t i = 0; i < repeats; ++i) series[i] = pieces[i * length + place];
  return series;
}

Series inputs_at(const Series& series, size_t input) {
  return map_each(series, [&](Tensor x) { return input_of(x, input); });
}

int64_t begin_of(Tensor slice) { return node_of(slice).as<Slice>()->begin; }

// How many leading members can be computed as one tensor. They can if they are all the same tensor,
// evenly spaced columns of one matrix, or the same elementwise function of such series.
size_t regular_length(Series series, int depth = 0) {
  if (series.size() < kFewestRepeats) return 0;
  const Tensor first = series[0];
  const Node& node = node_of(first);
  const auto keep_while = [&](const auto& holds) {
    size_t kept = 1;
    while (kept < series.size() && node_of(series[kept]).type == node.type && holds(kept)) ++kept;
    series.resize(kept);
    return kept;
  };
  if (series[1].id == first.id)
    return keep_while([&](size_t i) { return series[i].id == first.id; });
  if (node.as<Map>() && depth < kDeepestMap) {
    keep_while([&](size_t i) { return node_of(series[i]).op == node.op; });
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      series.resize(regular_length(inputs_at(series, input), depth + 1));
    }
    return series.size();
  }
  const auto* columns = node.as<Slice>();
  if (!columns || columns->axis != 1 || !node_of(series[1]).as<Slice>()) return 0;
  const int64_t pitch = begin_of(series[1]) - columns->begin;
  if (pitch < first.dim(1)) return 0;
  return keep_while([&](size_t i) {
    const int64_t distance = static_cast<int64_t>(i) * pitch;
    return node_of(series[i]).op == Primitive(Slice{1, columns->begin + distance}) &&
           node_of(series[i]).inputs == node.inputs &&
           distance + pitch <= input_of(first, 0).dim(1);
  });
}

// [rows, repeats, width], of a regular series.
Tensor stack(const Series& series) {
  const Tensor first = series[0];
  const Node& node = node_of(first);
  const int64_t rows = first.dim(0);
  const int64_t repeats = std::ssize(series);
  const int64_t width = first.dim(1);
  const TensorType type{node.type.dtype, {rows, repeats, width}, node.type.extent};
  if (series[1].id == first.id) return broadcast(reshape(first, {rows, 1, width}), type);
  if (node.as<Map>()) {
    Tensors inputs(node.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = stack(inputs_at(series, i));
    return emit(*first.graph, node.op, inputs, type);
  }
  const int64_t begin = begin_of(first);
  const int64_t pitch = begin_of(series[1]) - begin;
  const int64_t window = std::max<int64_t>(begin + width - pitch, 0);
  const Tensor slots = slice(input_of(first, 0), 1, window, window + repeats * pitch);
  return slice(reshape(slots, {rows, repeats, pitch}), 2, begin - window, begin - window + width);
}

// How often the first `length` pieces repeat.
size_t count_repeats(std::span<const Tensor> pieces, size_t length, size_t most) {
  size_t repeats = std::min(pieces.size() / length, most);
  for (size_t place = 0; place < length; ++place) {
    repeats = regular_length(series_at(pieces, place, length, repeats));
  }
  return repeats;
}

// Takes one piece, or all the repeats of a pattern, from the front.
Tensor take_front(std::span<const Tensor>& pieces) {
  for (size_t length = 1; length <= kLongestPattern; ++length) {
    if (count_repeats(pieces, length, kFewestRepeats) < kFewestRepeats) continue;
    const size_t repeats = count_repeats(pieces, length, pieces.size());
    Tensors pattern(length);
    for (size_t i = 0; i < length; ++i) pattern[i] = stack(series_at(pieces, i, length, repeats));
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
    const Tensors pieces = rewriter.inputs(id);
    Tensors folded;
    for (std::span left(pieces); !left.empty();) folded.push_back(take_front(left));
    return folded.size() == pieces.size() ? Tensor{} : cast(concat(folded, 1), node.type.dtype);
  });
}

}  // namespace lockstep
