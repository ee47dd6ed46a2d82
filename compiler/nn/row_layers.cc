#include "compiler/nn/row_layers.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "compiler/emit.h"
#include "compiler/sequences.h"

namespace lockstep {
namespace {

// Each place in a window is a slice of its own.
constexpr int64_t kLongestWindow = 4096;

RowArray moved(const RowArray& x, int from, int to) {
  std::vector<int> permutation(x.rank());
  std::iota(permutation.begin(), permutation.end(), 0);
  permutation.erase(permutation.begin() + x.checked(from));
  permutation.insert(permutation.begin() + x.checked(to), x.checked(from));
  return x.transposed(permutation);
}

// For each place in the window, the elements that it meets as the window slides.
RowArrays taps_of(const RowArray& x, int axis, const SlidingWindow& window, double filler) {
  const auto& [size, stride, dilation, before, after] = window;
  if (std::min({size, stride, dilation}) < 1 || std::min(before, after) < 0 ||
      std::max({size, stride, dilation, before, after}) > kLongestWindow) {
    throw InputError("a window's size, stride and dilation must be from 1 to {}", kLongestWindow);
  }
  const RowArray all = padded(x, axis, before, after, filler);
  const int64_t room = all.dim(axis) - (size - 1) * dilation;
  if (room < 1) throw InputError("a window of {} does not fit into {}", size, x.dims());
  RowArrays taps;
  for (int64_t place = 0; place < size; ++place) {
    const int64_t first = place * dilation;
    taps.push_back(slice(all, axis, first, first + (room - 1) / stride * stride + 1,
                         room > stride ? stride : 1));
  }
  return taps;
}

RowArray ungrouped_convolution(const RowArray& x, const RowArray& weights,
                               const std::vector<SlidingWindow>& windows) {
  const auto space = static_cast<int>(windows.size());
  const int channels = x.rank() - space - 1;
  // The last axis gathers all that one window meets: [..., SPACE..., WINDOW... x channels].
  RowArray patches = moved(x, channels, -1);
  for (int i = space - 1; i >= 0; --i)
    patches = concat(taps_of(patches, channels + i, windows[i], 0), -1);
  const int64_t outputs = weights.dim(0);
  const RowArray matrix =
      moved(weights, 1, -1).reshaped({outputs, element_count(weights.dims()) / outputs});
  return moved(matmul(patches, swapped(matrix, 0, 1)), -1, channels);
}

}  // namespace

RowArray number(Graph& graph, double value, DType dtype) {
  return RowArray(constant(graph, value, {dtype}));
}

RowArray padded(const RowArray& x, int axis, int64_t before, int64_t after, double value) {
  RowArrays pieces{
      slice(x, axis, std::max<int64_t>(-before, 0), x.dim(axis) + std::min<int64_t>(after, 0))};
  const auto filler = [&](int64_t size) {
    Dims dims = x.dims();
    dims[x.checked(axis)] = size;
    return RowArray(constant(x.graph(), value, {x.dtype(), dims}));
  };
  if (before > 0) pieces.insert(pieces.begin(), filler(before));
  if (after > 0) pieces.push_back(filler(after));
  return concat(pieces, axis);
}

RowArray take(const RowArray& x, int axis, const std::vector<int64_t>& places) {
  RowArrays runs;
  for (size_t begin = 0, end = 0; begin < places.size(); begin = end) {
    if (places[begin] < 0 || places[begin] >= x.dim(axis))
      throw InputError("axis {} of {} has no place {}", axis, x.dims(), places[begin]);
    const bool repeats = begin + 1 < places.size() && places[begin + 1] == places[begin];
    for (++end; end < places.size() && places[end] == places[end - 1] + (repeats ? 0 : 1);) ++end;
    const RowArray run = slice(x, axis, places[begin], places[end - 1] + 1);
    Dims dims = run.dims();
    dims[x.checked(axis)] = static_cast<int64_t>(end - begin);
    runs.push_back(expand(run, dims));
  }
  return concat(runs, axis);
}

RowArray take_along(const RowArray& x, int axis, const RowArray& places) {
  if (x.rank() != places.rank()) throw InputError("cannot index {} by {}", x.dims(), places.dims());
  axis = x.checked(axis);
  Dims numbers(x.rank() + 1, 1);
  numbers[axis + 1] = x.dim(axis);
  const RowArray chosen =
      elementwise({with_axis(x, axis), with_axis(cast(places, DType::kF32), axis + 1),
                   RowArray(iota(x.graph(), x.dim(axis)), numbers)},
                  [](const Tensors& own) { return or_zero(equals(own[1], own[2]), own[0]); });
  Dims dims = chosen.dims();
  dims.erase(dims.begin() + axis + 1);
  return reduce(Reduction::kSum, chosen, {axis + 1}).reshaped(dims);
}

RowArray convolution(const RowArray& x, const RowArray& weights,
                     const std::vector<SlidingWindow>& windows, int64_t groups) {
  const int channels = x.rank() - static_cast<int>(windows.size()) - 1;
  if (channels < 0 || weights.rank() != std::ssize(windows) + 2 || groups < 1 ||
      groups > kLongestWindow || weights.dim(0) % groups != 0 ||
      x.dim(channels) != weights.dim(1) * groups) {
    throw InputError("cannot convolve {} with {} in {} groups", x.dims(), weights.dims(), groups);
  }
  const auto part = [&](const RowArray& all, int axis, int64_t group) {
    const int64_t size = all.dim(axis) / groups;
    return slice(all, axis, group * size, (group + 1) * size);
  };
  RowArrays results;
  for (int64_t group = 0; group < groups; ++group)
    results.push_back(
        ungrouped_convolution(part(x, channels, group), part(weights, 0, group), windows));
  return concat(results, channels);
}

RowArray pooled(Reduction reduction, const RowArray& x, const std::vector<SlidingWindow>& windows) {
  RowArray result = x;
  for (int i = 1; i <= std::ssize(windows); ++i) {
    const RowArrays taps = taps_of(result, -i, windows[windows.size() - i], identity_of(reduction));
    result = std::accumulate(taps.begin() + 1, taps.end(), taps[0],
                             [&](const RowArray& so_far, const RowArray& tap) {
                               return map(combiner_of(reduction), {tap, so_far});
                             });
  }
  return result;
}

RowArray attention(const RowArray& queries, const RowArray& keys, const RowArray& values,
                   AttentionRule rule) {
  const int64_t length = queries.dim(-2);
  if (keys.dims() != queries.dims() || values.dims() != queries.dims() || length < 2)
    throw InputError("attention needs queries, keys and values of one shape");
  const int64_t width = element_count(queries.dims()) / length;
  if (width > INT32_MAX) throw InputError("attention has too many heads");
  rule.heads = static_cast<int>(width / queries.dim(-1));
  const auto tokens = [&](const RowArray& x) {
    return cast(moved(for_each_row(x), -2, 0).reshaped({length, width}).folded(1), DType::kF32);
  };
  const Tensor result = attention(concat({tokens(queries), tokens(keys), tokens(values)}, 1), rule);
  return moved(RowArray(result, moved(queries, -2, 0).dims()), 0, -2);
}

RowArray log_sum_over_batch(const RowArray& queries, const RowArray& keys, const RowArray& bias,
                            const RowArray& own) {
  if (keys.rank() != 2 || keys.dim(1) != queries.dim(-1))
    throw InputError("cannot multiply {} by {}", queries.dims(), keys.dims());
  Dims dims = queries.dims();
  dims.back() = 1;
  const auto matrix = [](const RowArray& x, const Dims& whole) {
    return cast(expand(for_each_row(x), whole).folded(static_cast<int>(whole.size()) - 1),
                DType::kF32);
  };
  return {log_sum_of_products(matrix(queries, queries.dims()), matrix(own, dims),
                              matrix(keys, keys.dims()), matrix(bias, {keys.dim(0), 1})),
          dims};
}

RowArray rolled(const RowArray& x, int shift) {
  if (!x.batched() || shift == 0) return x;
  if (x.dtype() != DType::kF32) throw InputError("integers cannot move between rows");
  return {rolled_rows(x.reshaped({element_count(x.dims())}).folded(0), shift), x.dims()};
}

}  // namespace lockstep
