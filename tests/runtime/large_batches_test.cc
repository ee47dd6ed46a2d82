// Batches that are large enough for their sums to be split.
#include <cmath>

#include "compiler/autodiff.h"
#include "compiler/sequences.h"
#include "core/graph.h"
#include "tests/runtime/reference.h"
#include "tests/support/devices.h"

namespace lockstep::test {
namespace {

TEST_ON_DEVICES("a sum over very many rows counts each once") {
  constexpr int64_t kCapacity = 200'003;
  const BatchSchema schema{.dense = {{.name = "x", .width = 3}}};
  Graph graph(schema, kCapacity);
  output("sums", sum(dense_input(graph, 0), {0}));
  const auto element = [](const Index& at) { return static_cast<double>((at[0] + at[1]) % 7); };
  for (const int64_t count : {kCapacity, int64_t{12'345}}) {
    const Rows rows{.count = count, .dense = {Array::of({count, 3}, element)}};
    const Array sums = run_graph(device, graph, rows, {}).at("sums");
    for (int64_t column = 0; column < 3; ++column)
      CHECK(sums(column) == total(count, [&](int64_t row) { return element({row, column}); }));
  }
}

TEST_ON_DEVICES("a softmax over many rows' items matches the reference") {
  constexpr int64_t kCapacity = 700;
  constexpr int64_t kWidth = 12;
  const BatchSchema schema{
      .dense = {{.name = "user", .width = kWidth}, {.name = "item", .width = kWidth}},
      .sparse = {{.name = "id", .rows = 50}}};
  Graph graph(schema, kCapacity);
  const Tensor users = dense_input(graph, 0);
  const Tensor items = dense_input(graph, 1);
  const Tensor ids = fingerprints(graph, 0, Extent::rows());
  const Tensor losses =
      candidate_loss(users, sum(users * items, {1}, true), ids, {items, ids, constant(graph, 0)});
  const Gradients gradients(sum(losses, {0, 1}));
  output("losses", losses);
  output("users", gradients.dense(users));
  output("items", gradients.dense(items));
  std::mt19937 generator(0);
  // With the second, the last run of keys is empty.
  for (const int64_t count : {kCapacity, int64_t{300}}) {
    Rows rows{.count = count, .ids = {{}}};
    for (int i = 0; i < 2; ++i) rows.dense.push_back(Array::random({count, kWidth}, generator));
    for (int64_t row = 0; row < count; ++row)
      rows.ids[0].push_back({static_cast<uint32_t>(row % 50)});
    const auto actual = run_graph(device, graph, rows, {});
    for (const auto& [name, estimates] : evaluate(graph, rows, {})) {
      INFO(name << " of " << count << " rows");
      const Array expected{{std::ssize(estimates)},
                           map_each(estimates, [](Estimate x) { return x.value; })};
      CHECK(relative_error(actual.at(name), expected) < 1e-5);
    }
  }
}

}  // namespace
}  // namespace lockstep::test
