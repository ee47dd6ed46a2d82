// Random graphs give the same values and gradients with fusion and without.
#include "compiler/autodiff.h"
#include "tests/support/devices.h"
#include "tests/worker/graph_runner.h"

namespace lockstep::test {
namespace {

constexpr int kWidth = 24;

class RandomGraph {
 public:
  RandomGraph(uint32_t seed, int64_t capacity)
      : generator_(seed), graph_({.dense = {{.width = kWidth}}}, capacity) {
    values_ = {dense_input(graph_, 0)};
    values_.push_back(values_[0] * weights({kWidth}));
    for (int step = 0; step < 14; ++step) values_.push_back(next());
    const Tensor y = concat({flat(values_.back()), flat(pick()), flat(values_[1])}, 1);
    output("y", y);
    const Gradients gradients(mean(y * y, {0, 1}));
    for (Tensor parameter : parameters_) {
      if (const Tensor gradient = gradients.dense(parameter))
        assign(parameter, parameter - gradient);
    }
  }

  const Graph& graph() const { return graph_; }
  const std::map<std::string, Array>& states() const { return states_; }

 private:
  int64_t below(int64_t end) { return static_cast<int64_t>(generator_() % end); }
  Tensor pick() {
    return values_[values_.size() - 1 - below(std::min<int64_t>(std::ssize(values_), 4))];
  }
  static Tensor flat(Tensor x) { return reshape(x, {x.dim(0), -1}); }

  Tensor weights(const Dims& dims) {
    const std::string name = "w" + std::to_string(states_.size());
    states_[name] = Array::random(dims, generator_);
    return parameters_.emplace_back(state(graph_, {name, {DType::kF32, dims}}));
  }

  Tensor folded(Tensor x) {
    int64_t inner = 1 + below(8);
    while (flat(x).dim(1) % inner != 0) --inner;
    return reshape(x, {x.dim(0), -1, inner});
  }

  Tensor next() {
    const Tensor x = pick();
    const Tensor cube = folded(x);
    const int axis = 1 + static_cast<int>(below(2));
    switch (below(10)) {
      case 0: return map(ScalarOp::kTanh, {x}) + x;
      case 1: return cube * weights({cube.dim(2)});
      case 2: return transpose(cube, {0, 2, 1});
      case 3: {
        const int64_t begin = below(cube.dim(axis));
        return slice(cube, axis, begin, begin + 1 + below(cube.dim(axis) - begin));
      }
      case 4: return concat({flat(x), flat(pick())}, 1);
      case 5: return concat({cube, cube * 0.5}, axis);
      case 6: return cube + mean(cube, {axis}, true);
      case 7: return x + mean(x, {0}, true);
      case 8: return mean(cube, {axis}) * mean(flat(pick()), {1}, true);
      default: {
        const int64_t width = 1 + below(12);
        const Tensor product = matmul(flat(x), weights({flat(x).dim(1), width}));
        return map(ScalarOp::kTanh, {product + weights({width})});
      }
    }
  }

  std::mt19937 generator_;
  Graph graph_;
  std::vector<Tensor> values_;
  std::vector<Tensor> parameters_;
  std::map<std::string, Array> states_;
};

TEST_ON_DEVICES("fusion does not change what a random graph computes") {
  const std::unique_ptr<Device> cpu = open_or_skip(DeviceKind::kCpu);
  const uint32_t graphs = device.kind() == DeviceKind::kCpu ? 150 : 24;
  for (uint32_t seed = 0; seed < graphs; ++seed) {
    const int64_t capacity = std::vector<int64_t>{1, 7, 70, 1031}[seed % 4];
    const RandomGraph random(seed, capacity);
    std::mt19937 generator(seed);
    const int64_t live =
        seed % 3 == 0 ? capacity : 1 + static_cast<int64_t>(generator() % capacity);
    const Rows rows{live, {Array::random({live, kWidth}, generator)}};
    const auto fused = run_graph(device, random.graph(), rows, random.states());
    for (const auto& [name, plain] :
         run_graph(*cpu, random.graph(), rows, random.states(), {.fuse = false})) {
      INFO("seed " << seed << ", " << name);
      CHECK(relative_error(fused.at(name), plain) < 1e-4);
    }
  }
}

}  // namespace
}  // namespace lockstep::test
