// Convolutions and pooling.
#include <algorithm>

#include "base/error.h"
#include "compiler/nn/row_layers.h"
#include "frontends/paddle/ops/op_def.h"

namespace lockstep::ops {
namespace {

constexpr int kSpace = 2;
constexpr int64_t kLargestSetting = 1 << 20;

bool has_channels_last(const Op& op) { return op.text("data_format") == "NHWC"; }

// As [rows, channels, height, width].
RowArray image_of(const Op& op, std::string_view parameter) {
  const RowArray x = array_of(op.in(parameter));
  if (x.rank() != kSpace + 2) throw InputError("{} must have 4 axes", parameter);
  return has_channels_last(op) ? x.transposed({0, 3, 1, 2}) : x;
}

void set_image(Op& op, std::string_view parameter, const RowArray& y) {
  op.set(parameter, value_of(has_channels_last(op) ? y.transposed({0, 2, 3, 1}) : y, 0));
}

// At least one number for each axis of space.
Dims setting(const Op& op, std::string_view name, int64_t least) {
  const Dims all = op.attributes.contains(name) ? op.integers(name) : Dims(kSpace, least);
  const auto fits = [&](int64_t number) { return number >= least && number <= kLargestSetting; };
  if (all.size() < kSpace || !std::ranges::all_of(all, fits))
    throw InputError("{} must have two numbers of {} or more", name, least);
  return all;
}

std::vector<SlidingWindow> windows_of(const Op& op, const RowArray& x, const Dims& sizes) {
  const std::string rule = op.text("padding_algorithm", "EXPLICIT");
  std::vector<SlidingWindow> windows;
  for (size_t i = 0; i < kSpace; ++i) {
    SlidingWindow window{sizes[i], setting(op, "strides", 1)[i], setting(op, "dilations", 1)[i]};
    if (rule == "SAME") {
      const int64_t size = x.dims()[2 + i];
      const int64_t lacking = (ceil_div(size, window.stride) - 1) * window.stride + sizes[i] - size;
      window.dilation = 1;
      window.before = std::max<int64_t>(lacking, 0) / 2;
      window.after = std::max<int64_t>(lacking, 0) - window.before;
    } else if (rule != "VALID") {
      const Dims paddings = setting(op, "paddings", 0);
      const bool by_side = paddings.size() == size_t{2} * kSpace;
      window.before = paddings[by_side ? 2 * i : i];
      window.after = paddings[by_side ? 2 * i + 1 : i];
    }
    windows.push_back(window);
  }
  return windows;
}

void lower_convolution(Op& op) {
  op.refuse_inputs({"Bias", "ResidualData"});
  const RowArray x = image_of(op, "Input");
  const RowArray filter = array_of(op.in("Filter"));
  if (filter.batched() || filter.rank() != kSpace + 2)
    throw InputError("Filter must be a weight with 4 axes");
  const std::vector<SlidingWindow> windows = windows_of(op, x, {filter.dim(2), filter.dim(3)});
  set_image(op, "Output", convolution(x, filter, windows, op.integer("groups", 1)));
}

// Each output covers its share of the axis, rounded outwards.
RowArray adaptively_pooled(const Op& op, Reduction reduction, RowArray x, const Dims& counts) {
  for (int axis = kSpace + 1; axis >= 2; --axis) {
    const int64_t count = counts[axis - 2];
    RowArrays parts;
    for (int64_t i = 0; i < count; ++i) {
      op.scope().spend(1);
      const int64_t begin = i * x.dim(axis) / count;
      const int64_t size = ceil_div((i + 1) * x.dim(axis), count) - begin;
      std::vector<SlidingWindow> windows(kSpace);
      windows[axis - 2].size = size;
      const RowArray part = pooled(reduction, slice(x, axis, begin, begin + size), windows);
      const RowArray divisor = number(op.graph(), static_cast<double>(size));
      parts.push_back(reduction == Reduction::kSum ? map(ScalarOp::kDiv, {part, divisor}) : part);
    }
    x = concat(parts, axis);
  }
  return x;
}

void lower_pool(Op& op) {
  const RowArray x = image_of(op, "X");
  const Reduction reduction =
      op.text("pooling_type", "max") == "max" ? Reduction::kMax : Reduction::kSum;
  op.set("Mask", Value{Unreadable{"the places of a pool's largest values are not computed"}});
  if (op.flag("global_pooling") || op.flag("adaptive")) {
    const Dims counts = op.flag("global_pooling") ? Dims{1, 1} : setting(op, "ksize", 1);
    return set_image(op, "Out", adaptively_pooled(op, reduction, x, counts));
  }
  std::vector<SlidingWindow> windows = windows_of(op, x, setting(op, "ksize", 1));
  // An average counts these places: the image, and unless it is exclusive, the padding.
  Dims counted{x.dim(2), x.dim(3)};
  std::vector<SlidingWindow> counting = windows;
  for (int i = 0; i < kSpace; ++i) {
    SlidingWindow& window = windows[i];
    if (!op.flag("exclusive", true)) {
      counted[i] += window.before + window.after;
      counting[i].before = counting[i].after = 0;
    }
    const int64_t room = x.dim(2 + i) + window.before + window.after - window.size;
    const int64_t extra =
        op.flag("ceil_mode") ? (window.stride - room % window.stride) % window.stride : 0;
    window.after += extra;
    counting[i].after += extra;
  }
  const RowArray y = pooled(reduction, x, windows);
  if (reduction == Reduction::kMax) return set_image(op, "Out", y);
  const RowArray ones(constant(op.graph(), 1, {DType::kF32, counted}));
  set_image(op, "Out", map(ScalarOp::kDiv, {y, pooled(reduction, ones, counting)}));
}

}  // namespace

OpFamily window_ops() {
  return {"Convolutions and pooling",
          {{"conv2d", lower_convolution},
           {"depthwise_conv2d", lower_convolution},
           {"pool2d", lower_pool},
           {"max_pool2d_with_index", lower_pool, "No op may read the indices"}}};
}

}  // namespace lockstep::ops
