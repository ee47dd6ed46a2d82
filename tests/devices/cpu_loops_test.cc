#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "tests/devices/cpu_setups.h"

namespace lockstep {
namespace {

using Floats = std::vector<float>;

// Stores a * b + a, and reduces it. `a` has its axes in any order and gaps between them, and `b`
// repeats along some.
class RandomStage {
 public:
  explicit RandomStage(uint32_t seed) : random_(seed) {
    const Dims sizes = {1, 2, 3, 9, 16, 17, 40, 1100};
    while (stage_.dims.empty() || element_count(stage_.dims) > 60'000) {
      stage_.dims.resize(1 + random_() % 4);
      for (int64_t& size : stage_.dims) size = sizes[random_() % sizes.size()];
    }
    stage_.reduced = {false};
    for (int axis = 1; axis < stage_.rank(); ++axis) stage_.reduced.push_back(random_() % 2 == 0);
    stage_.reduction = random_() % 4 == 0 ? Reduction::kMax : Reduction::kSum;
    std::vector<bool> repeats(stage_.rank());
    std::generate(repeats.begin(), repeats.end(), [&] { return random_() % 2 == 0; });
    const std::vector<bool> none(stage_.rank());
    stage_.loads = {{.at = add_array(none)}, {.at = add_array(repeats)}};
    stage_.stores = {{add_array(none)}, {add_array(stage_.reduced), true}};
    Expr& expr = stage_.expr;
    const int product = expr.apply(ScalarOp::kMul, {expr.argument(0), expr.argument(1)});
    expr.results.assign(2, expr.apply(ScalarOp::kAdd, {product, expr.argument(0)}));
    tile_rows_ = int64_t{1} << random_() % 6;
  }

  // Until then the inputs are small integers, whose sums are exact in any order.
  void scale_inputs(float factor) {
    for (float& value : arrays_[0]) value *= factor;
  }

  std::vector<Floats> on(Device& device) const {
    std::vector<Floats> arrays = arrays_;
    LoopGroup group{.rows = stage_.dims[0], .tile_rows = tile_rows_};
    group.stages.push_back(stage_);
    KernelSpec spec;
    spec.body = LoopsKernel{{group}};
    std::vector<void*> operands;
    for (Floats& array : arrays) {
      spec.operands.push_back({DType::kF32, std::ssize(array)});
      operands.push_back(array.data());
    }
    test::launch(device, spec, operands);
    return arrays;
  }

  std::vector<Floats> by_definition() const {
    std::vector<Floats> arrays = arrays_;
    std::vector<bool> opened(arrays[3].size());
    const Dims points = contiguous_strides(stage_.dims);
    for (int64_t point = 0; point < element_count(stage_.dims); ++point) {
      const auto index = [&](const Access& at) {
        int64_t offset = at.offset;
        for (int axis = 0; axis < stage_.rank(); ++axis) {
          offset += point / points[axis] % stage_.dims[axis] * at.strides[axis];
        }
        return offset;
      };
      const float a = arrays[0][index(stage_.loads[0].at)];
      const float value = a * arrays[1][index(stage_.loads[1].at)] + a;
      arrays[2][index(stage_.stores[0].at)] = value;
      const int64_t at = index(stage_.stores[1].at);
      float& total = arrays[3][at];
      const float next =
          stage_.reduction == Reduction::kSum ? total + value : std::max(total, value);
      total = opened[at] ? next : value;
      opened[at] = true;
    }
    return arrays;
  }

 private:
  Access add_array(const std::vector<bool>& repeats) {
    std::vector<int> order(stage_.rank());
    std::iota(order.rbegin(), order.rend(), 0);
    if (random_() % 3 == 0) std::ranges::shuffle(order, random_);
    Access at{static_cast<int>(arrays_.size()), static_cast<int64_t>(random_() % 3)};
    at.strides.resize(stage_.rank());
    int64_t stride = 1;
    for (int axis : order) {
      if (repeats[axis]) continue;
      at.strides[axis] = stride + (random_() % 5 == 0 ? 1 : 0);
      stride = at.strides[axis] * stage_.dims[axis];
    }
    Floats& array = arrays_.emplace_back(at.offset + stride + 20);
    for (float& value : array) value = static_cast<float>(random_() % 9) - 4;
    return at;
  }

  std::mt19937 random_;
  Stage stage_;
  int64_t tile_rows_ = 1;
  std::vector<Floats> arrays_;
};

TEST_CASE("stages of any layout follow their definition, with the same bits on every CPU setup") {
  for (uint32_t seed = 0; seed < 120; ++seed) {
    CAPTURE(seed);
    RandomStage stage(seed);
    const std::vector<Floats> expected = stage.by_definition();
    test::on_cpu_setups([&](Device& device, const cpu::Simd&) {
      const bool equal = stage.on(device) == expected;
      CHECK(equal);
    });
    stage.scale_inputs(0.1F);
    Floats first;
    test::on_cpu_setups([&](Device& device, const cpu::Simd&) {
      const Floats sums = stage.on(device).back();
      if (first.empty()) first = sums;
      CHECK(test::same_bits(sums, first));
    });
  }
}

TEST_CASE("a stage that overwrites what it loads sees the old values") {
  // x, y, z = y + 1, x * 2, x
  constexpr int64_t kCount = 3000;
  Stage stage{.dims = {kCount}, .reduced = {false}};
  for (int operand : {0, 1}) stage.loads.push_back({.at = {operand, 0, {1}}});
  for (int operand : {0, 1, 2}) stage.stores.push_back({{operand, 0, {1}}});
  Expr& expr = stage.expr;
  expr.results.push_back(expr.apply(ScalarOp::kAdd, {expr.argument(1), expr.constant(1)}));
  expr.results.push_back(expr.apply(ScalarOp::kMul, {expr.argument(0), expr.constant(2)}));
  expr.results.push_back(expr.argument(0));
  KernelSpec spec;
  spec.body = LoopsKernel{{{.rows = kCount, .tile_rows = 2048, .stages = {stage}}}};
  spec.operands.assign(3, {DType::kF32, kCount});
  test::on_cpu_setups([&](Device& device, const cpu::Simd&) {
    Floats x(kCount, 3);
    Floats y(kCount, 10);
    Floats z(kCount);
    test::launch(device, spec, {x.data(), y.data(), z.data()});
    CHECK(std::ranges::count(x, 11) == kCount);
    CHECK(std::ranges::count(y, 6) == kCount);
    CHECK(std::ranges::count(z, 3) == kCount);
  });
}

TEST_CASE("rows of any width are updated once, by the sum of their gradients") {
  constexpr uint32_t kRuns = 3000;
  for (int64_t width : {1, 10, 16, 35}) {
    // Table row 2i gets gradient rows 0 to i % 3, and gradient row g is g + 1 throughout.
    std::vector<uint64_t> entries;
    std::vector<uint32_t> runs = {kRuns + 1, 0};
    Floats expected(width * 2 * kRuns, 100);
    for (uint64_t i = 0; i < kRuns; ++i) {
      for (uint64_t g = 0; g <= i % 3; ++g) {
        entries.push_back(2 * i << 32 | g);
        for (int64_t j = 0; j < width; ++j)
          expected[2 * i * width + j] -= static_cast<float>(g + 1);
      }
      runs.push_back(entries.size());
    }
    Floats gradient;
    for (float value : {1.0F, 2.0F, 3.0F}) gradient.insert(gradient.end(), width, value);
    UpdateRowsKernel kernel{.width = width, .states = 1};
    Expr& rule = kernel.rule;
    rule.results = {rule.apply(ScalarOp::kSub, {rule.argument(1), rule.argument(0)})};
    KernelSpec spec{kernel};
    spec.operands = {{DType::kI64}, {DType::kU32}, {DType::kF32}, {DType::kF32}};
    CAPTURE(width);
    test::on_cpu_setups([&](Device& device, const cpu::Simd&) {
      Floats table(expected.size(), 100);
      test::launch(device, spec, {entries.data(), runs.data(), gradient.data(), table.data()});
      CHECK(test::same_bits(table, expected));
    });
  }
}

// Whether `value` is one of the two floats nearest to `exact`.
bool is_neighbour(float value, double exact) {
  if (std::isnan(exact)) return std::isnan(value);
  const auto nearest = static_cast<float>(exact);
  return value == nearest ||
         value == std::nextafter(nearest, exact > nearest ? INFINITY : -INFINITY);
}

TEST_CASE("vectorised functions are within one unit in the last place") {
  Floats x = {0.0F, -0.0F, 1, INFINITY, -INFINITY, NAN, 88.72F, 88.73F, 1.5707964F, 4.712389F};
  for (uint64_t bits = 0; bits < uint64_t{1} << 32; bits += 20'011) {
    x.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  const std::vector<std::pair<ScalarOp, double (*)(double)>> functions = {
      {ScalarOp::kExp, std::exp},
      {ScalarOp::kLog, std::log},
      {ScalarOp::kTanh, std::tanh},
      {ScalarOp::kCos, std::cos}};
  for (const cpu::Simd& simd : cpu::instruction_sets()) {
    for (const auto& [op, exact] : functions) {
      Floats y(x.size());
      for (size_t first = 0; first < x.size(); first += 100) {
        const auto count = static_cast<int64_t>(std::min<size_t>(100, x.size() - first));
        simd.arrays.map(op, 0)(&y[first], &x[first], nullptr, nullptr, count);
      }
      size_t i = 0;
      while (i < x.size() && is_neighbour(y[i], exact(x[i]))) ++i;
      const std::string_view name = name_of(op);
      CAPTURE(simd.name, name, x[i % x.size()], y[i % x.size()]);
      CHECK(i == x.size());
    }
  }
}

}  // namespace
}  // namespace lockstep
