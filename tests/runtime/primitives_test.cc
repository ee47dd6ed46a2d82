// Each row gives a primitive and the same function in plain arithmetic. Values are checked against
// that, and gradients against its finite differences.
#include <algorithm>
#include <cmath>

#include "compiler/autodiff.h"
#include "core/graph.h"
#include "tests/runtime/graph_runner.h"
#include "tests/support/devices.h"

namespace lockstep::test {
namespace {

using X = const std::vector<Tensor>&;
using A = const std::vector<Array>&;
using I = const Index&;

// In dims, the rows of the batch.
constexpr int64_t kRows = -1;
constexpr int64_t kCapacity = 37;

struct Case {
  std::string name;
  std::vector<Dims> inputs;
  std::function<Tensor(X)> build;
  std::function<double(A, I)> reference;
  // Inputs are drawn between this and 2.
  double low = -2;
};

Case unary(ScalarOp op, double (*reference)(double), double low = -2) {
  return {std::string(name_of(op)),
          {{kRows, 4}},
          [op](X x) { return map(op, x); },
          [reference](A a, I i) { return reference(a[0].at(i)); },
          low};
}

Case binary(ScalarOp op, double (*reference)(double, double), double low = -2) {
  return {std::string(name_of(op)),
          {{kRows, 3}, {kRows, 3}},
          [op](X x) { return map(op, x); },
          [reference](A a, I i) { return reference(a[0].at(i), a[1].at(i)); },
          low};
}

Case product(const std::string& name, Dims a, Dims b, bool ta, bool tb) {
  return {name,
          {std::move(a), std::move(b)},
          [=](X x) { return matmul(x[0], x[1], ta, tb); },
          [=](A x, I i) {
            return total(x[0].dims[ta ? 0 : 1], [&](int64_t k) {
              return (ta ? x[0](k, i[0]) : x[0](i[0], k)) * (tb ? x[1](i[1], k) : x[1](k, i[1]));
            });
          }};
}

std::vector<Case> scalar_cases() {
  using enum ScalarOp;
  return {
      unary(kCopy, [](double x) { return x; }),
      unary(kNeg, [](double x) { return -x; }),
      unary(kAbs, [](double x) { return std::abs(x); }),
      unary(kExp, [](double x) { return std::exp(x); }),
      unary(
          kLog, [](double x) { return std::log(x); }, 0.1),
      unary(
          kLog1p, [](double x) { return std::log(1 + x); }, -0.5),
      unary(
          kSqrt, [](double x) { return std::sqrt(x); }, 0.1),
      unary(kTanh, [](double x) { return std::tanh(x); }),
      unary(kSigmoid, [](double x) { return 0.5 + 0.5 * std::tanh(x / 2); }),
      unary(kSoftplus, [](double x) { return std::log(1 + std::exp(x)); }),
      unary(kRelu, [](double x) { return std::max(x, 0.0); }),
      unary(kFloor, [](double x) { return std::floor(x); }),
      unary(kCos, [](double x) { return std::cos(x); }),
      binary(kAdd, [](double a, double b) { return a + b; }),
      binary(kSub, [](double a, double b) { return a - b; }),
      binary(kMul, [](double a, double b) { return a * b; }),
      binary(
          kDiv, [](double a, double b) { return a / b; }, 0.2),
      binary(
          kPow, [](double a, double b) { return std::pow(a, b); }, 0.2),
      binary(kMax, [](double a, double b) { return std::max(a, b); }),
      binary(kMin, [](double a, double b) { return std::min(a, b); }),
      binary(kLess, [](double a, double b) { return a < b ? 1.0 : 0.0; }),
      {"equal",
       {{kRows, 3}},
       [](X x) { return map(kEqual, {map(kRelu, x), x[0]}); },
       [](A a, I i) { return a[0].at(i) > 0; }},
      {"is_finite",
       {{kRows, 3}},
       [](X x) { return map(kIsFinite, {map(kLog, x)}); },
       [](A a, I i) { return a[0].at(i) > 0; }},
      {"select",
       {{kRows, 2}, {kRows, 2}, {kRows, 2}},
       [](X x) { return select(x[0] > 0, x[1], x[2]); },
       [](A a, I i) { return a[a[0].at(i) > 0 ? 1 : 2].at(i); }},
      {"f64",
       {{kRows, 2}},
       [](X x) { return cast(cast(x[0], DType::kF64) + 1e6 - 1e6, DType::kF32); },
       [](A a, I i) { return a[0].at(i); }},
      {"iota",
       {{kRows, 5}},
       [](X x) { return x[0] * iota(*x[0].graph, 5); },
       [](A a, I i) { return a[0].at(i) * static_cast<double>(i[1]); }},
  };
}

std::vector<Case> layout_cases() {
  return {
      {"broadcast",
       {{kRows, 3, 1}, {4}},
       [](X x) { return x[0] * x[1]; },
       [](A a, I i) { return a[0](i[0], i[1], 0) * a[1](i[2]); }},
      {"reshape",
       {{kRows, 2, 6}},
       [](X x) { return reshape(x[0], {-1, 4, 3}); },
       [](A a, I i) { return a[0](i[0], (i[1] * 3 + i[2]) / 6, (i[1] * 3 + i[2]) % 6); }},
      {"slice",
       {{kRows, 5, 4}},
       [](X x) { return slice(slice(x[0], 1, 1, 4), 2, 2, 4); },
       [](A a, I i) { return a[0](i[0], i[1] + 1, i[2] + 2); }},
      {"overlapping slices",
       {{kRows, 6}},
       [](X x) { return slice(x[0], 1, 0, 4) * slice(x[0], 1, 1, 5); },
       [](A a, I i) { return a[0].at(i) * a[0](i[0], i[1] + 1); }},
      {"transpose",
       {{kRows, 2, 3, 4}},
       [](X x) { return transpose(x[0], {0, 2, 3, 1}); },
       [](A a, I i) { return a[0](i[0], i[3], i[1], i[2]); }},
      {"transposed weights",
       {{3, 5}},
       [](X x) { return transpose(x[0], {1, 0}); },
       [](A a, I i) { return a[0](i[1], i[0]); }},
      {"concat",
       {{kRows, 2, 3}, {kRows, 2, 1}},
       [](X x) { return concat({x[0], x[1], x[0]}, 2); },
       [](A a, I i) { return i[2] == 3 ? a[1](i[0], i[1], 0) : a[0](i[0], i[1], i[2] % 4); }},
      {"concat of weights",
       {{2, 4}, {3, 4}},
       [](X x) { return concat(x, 0); },
       [](A a, I i) { return i[0] < 2 ? a[0].at(i) : a[1](i[0] - 2, i[1]); }},
  };
}

std::vector<Case> reduction_cases() {
  const auto fold = [](const std::string& name, Reduction reduction,
                       double (*combine)(double, double)) {
    return Case{name,
                {{kRows, 3, 2}},
                [=](X x) { return reduce(reduction, x[0], {1}); },
                [=](A a, I i) {
                  return combine(combine(a[0](i[0], 0, i[1]), a[0](i[0], 1, i[1])),
                                 a[0](i[0], 2, i[1]));
                }};
  };
  return {
      fold("sum of a middle axis", Reduction::kSum, [](double a, double b) { return a + b; }),
      fold("product", Reduction::kProduct, [](double a, double b) { return a * b; }),
      fold("maximum", Reduction::kMax, [](double a, double b) { return std::max(a, b); }),
      fold("minimum", Reduction::kMin, [](double a, double b) { return std::min(a, b); }),
      {"sum of long rows",
       {{kRows, 700}},
       [](X x) { return sum(x[0], {1}); },
       [](A a, I i) { return total(700, [&](int64_t k) { return a[0](i[0], k); }); }},
      {"sum over rows",
       {{kRows, 3, 4}},
       [](X x) { return sum(x[0], {0, 1}); },
       [](A a, I i) {
         return total(a[0].dims[0] * 3, [&](int64_t k) { return a[0](k / 3, k % 3, i[0]); });
       }},
      {"mean over rows",
       {{kRows, 3}},
       [](X x) { return mean(x[0], {0, 1}); },
       [](A a, I) {
         const int64_t count = a[0].dims[0] * 3;
         return total(count,
                      [&](int64_t k) { return a[0].values[k] / static_cast<double>(count); });
       }},
      {"sum of weights",
       {{70, 5}},
       [](X x) { return sum(x[0], {0}); },
       [](A a, I i) { return total(70, [&](int64_t k) { return a[0](k, i[0]); }); }},
      {"centring",
       {{kRows, 3}},
       [](X x) { return x[0] * sum(x[0], {0}, true); },
       [](A a, I i) {
         return a[0].at(i) * total(a[0].dims[0], [&](int64_t k) { return a[0](k, i[1]); });
       }},
  };
}

std::vector<Case> product_cases() {
  return {
      product("product", {kRows, 5}, {5, 7}, false, false),
      product("product with a transpose", {kRows, 8}, {16, 8}, false, true),
      product("product over rows", {kRows, 5}, {kRows, 3}, true, false),
      product("product of weights", {4, 3}, {5, 4}, true, true),
      product("thin product", {kRows, 9}, {9, 1}, false, false),
      product("outer product", {kRows, 1}, {6, 1}, false, true),
      {"layer",
       {{kRows, 5}, {5, 6}, {6}},
       [](X x) { return map(ScalarOp::kRelu, {matmul(x[0], x[1]) + x[2]}); },
       [](A a, I i) {
         return std::max(
             0.0, a[2](i[1]) + total(5, [&](int64_t k) { return a[0](i[0], k) * a[1](k, i[1]); }));
       }},
      {"products of a slice with itself",
       {{kRows, 7, 40}},
       [](X x) { return matmul(x[0], x[0], false, true) * 0.1; },
       [](A a, I i) {
         return 0.1 *
                total(40, [&](int64_t k) { return a[0](i[0], i[1], k) * a[0](i[0], i[2], k); });
       }},
      {"products of slices",
       {{kRows, 19, 16}, {kRows, 11, 16}},
       [](X x) { return matmul(x[0], x[1], false, true); },
       [](A a, I i) {
         return total(16, [&](int64_t k) { return a[0](i[0], i[1], k) * a[1](i[0], i[2], k); });
       }},
  };
}

// All the cases in one graph, since compiling is what takes the time on a GPU.
class Suite {
 public:
  explicit Suite(std::vector<Case> cases) : cases_(std::move(cases)), graph_(schema(), kCapacity) {
    int field = 0;
    for (size_t number = 0; number < cases_.size(); ++number) {
      std::vector<Tensor> inputs;
      for (const Dims& dims : cases_[number].inputs) {
        inputs.push_back(dims[0] == kRows
                             ? reshape(dense_input(graph_, field++), dims)
                             : state(graph_, {key(number, inputs.size()), {DType::kF32, dims}}));
      }
      const Tensor y = cases_[number].build(inputs);
      output("y" + key(number, 0), y);
      result_types_.push_back(y.type());
      const Gradients gradients(map(ScalarOp::kTanh, {y * 0.25}));
      for (size_t i = 0; i < inputs.size(); ++i) {
        const Tensor gradient = gradients.dense(inputs[i]);
        output("g" + key(number, i), gradient ? gradient : constant(graph_, 0, inputs[i].type()));
      }
    }
  }

  void check(Device& device, int64_t live_rows, const CompileOptions& options, double tolerance) {
    std::mt19937 generator(live_rows);
    Rows rows{live_rows};
    std::map<std::string, Array> states;
    std::vector<std::vector<Array>> inputs(cases_.size());
    for (size_t number = 0; number < cases_.size(); ++number) {
      for (Dims dims : cases_[number].inputs) {
        const bool batched = dims[0] == kRows;
        if (batched) dims[0] = live_rows;
        const Array values = Array::random(dims, generator, cases_[number].low, 2);
        if (batched) rows.dense.push_back(values);
        if (!batched) states[key(number, inputs[number].size())] = values;
        inputs[number].push_back(values);
      }
    }
    const auto results = run_graph(device, graph_, rows, states, options);
    for (size_t number = 0; number < cases_.size(); ++number) {
      INFO(cases_[number].name << ", " << live_rows << " rows, fusing " << options.fuse);
      Dims dims = result_types_[number].dims;
      if (result_types_[number].batched()) dims[0] = live_rows;
      const auto expected = [&] {
        return Array::of(dims, [&](I i) { return cases_[number].reference(inputs[number], i); });
      };
      CHECK(relative_error(results.at("y" + key(number, 0)), expected()) < tolerance);
      for (size_t i = 0; i < inputs[number].size() && live_rows <= kMostRowsToDifferentiate; ++i) {
        check_gradient(results.at("g" + key(number, i)), inputs[number][i], expected, tolerance);
      }
    }
  }

 private:
  static constexpr int64_t kMostRowsToDifferentiate = 5;

  static std::string key(size_t number, size_t input) {
    return std::to_string(number) + "/" + std::to_string(input);
  }

  // Compares up to 40 evenly spread elements.
  static void check_gradient(const Array& gradient, Array& input,
                             const std::function<Array()>& reference, double tolerance) {
    const auto loss = [&](double& value, double change) {
      const double kept = value;
      value += change;
      const Array y = reference();
      value = kept;
      return total(std::ssize(y.values), [&](int64_t k) { return std::tanh(y.values[k] / 4); });
    };
    constexpr double kStep = 1e-6;
    Array actual;
    Array expected;
    for (size_t k = 0; k < input.values.size(); k += input.values.size() / 40 + 1) {
      actual.values.push_back(gradient.values[k]);
      expected.values.push_back((loss(input.values[k], kStep) - loss(input.values[k], -kStep)) /
                                (2 * kStep));
    }
    // One more element keeps the error of a gradient that vanishes from being a relative one.
    actual.values.push_back(0.1);
    expected.values.push_back(0.1);
    CHECK(relative_error(actual, expected) < 10 * tolerance);
  }

  BatchSchema schema() const {
    BatchSchema schema;
    for (const Case& row : cases_) {
      for (const Dims& dims : row.inputs) {
        if (dims[0] == kRows)
          schema.dense.push_back({.width = static_cast<int>(-element_count(dims))});
      }
    }
    return schema;
  }

  std::vector<Case> cases_;
  Graph graph_;
  std::vector<TensorType> result_types_;
};

void check_cases(Device& device, std::vector<Case> cases) {
  Suite suite(std::move(cases));
  for (int64_t rows : {int64_t{0}, int64_t{1}, int64_t{5}, kCapacity})
    suite.check(device, rows, {}, 1e-5);
  suite.check(device, 5, {.fuse = false}, 1e-5);
}

TEST_ON_DEVICES("scalar ops and their gradients") { check_cases(device, scalar_cases()); }
TEST_ON_DEVICES("layout changes and their gradients") { check_cases(device, layout_cases()); }
TEST_ON_DEVICES("reductions and their gradients") { check_cases(device, reduction_cases()); }
TEST_ON_DEVICES("matrix products and their gradients") { check_cases(device, product_cases()); }

// TF32 keeps 11 bits of each operand, and BF16 8.
TEST_ON_DEVICES("matrix products in reduced precision") {
  Suite suite(product_cases());
  for (int64_t rows : {int64_t{0}, int64_t{5}, kCapacity}) {
    suite.check(device, rows, {.precision = Precision::kTf32}, 0x1p-10);
    suite.check(device, rows, {.precision = Precision::kBf16}, 0x1p-7);
  }
}

}  // namespace
}  // namespace lockstep::test
