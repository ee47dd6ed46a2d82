// Attention and the softmax over candidates, at the widths that each kind of kernel takes.
#include "compiler/autodiff.h"
#include "compiler/sequences.h"
#include "core/gap_bucket.h"
#include "core/graph.h"
#include "tests/runtime/reference.h"
#include "tests/support/devices.h"

namespace lockstep::test {
namespace {

// BF16 rounds to 8 bits, and a result has passed through a few roundings.
constexpr double kBf16Error = 4 * 0x1p-8;

void check_in_bf16(Device& device, const Graph& graph, const Rows& rows,
                   const std::map<std::string, Array>& states) {
  CompileOptions options{.ragged_id_capacity = 1000, .precision = Precision::kBf16};
  const auto actual = run_graph(device, graph, rows, states, options);
  for (const auto& [name, estimates] : evaluate(graph, rows, states)) {
    INFO(name);
    const Array expected{{std::ssize(estimates)},
                         map_each(estimates, [](Estimate x) { return x.value; })};
    CHECK(relative_error(actual.at(name), expected) < kBf16Error);
  }
}

TEST_ON_DEVICES("attention in BF16 matches the reference over several tiles") {
  constexpr int64_t kMaxLength = 200;
  constexpr int64_t kIds = 50;
  const int positions = static_cast<int>(gap_bucket(kMaxLength - 1, 0, kPositionBucketBits)) + 1;
  const std::vector<std::pair<int64_t, AttentionRule>> cases{
      {64, {.heads = 2, .causal = true, .scale = 0.5, .silu = true}},
      {64, {.heads = 1, .causal = false, .scale = 0.5}},
      {128, {.heads = 1, .causal = true, .scale = 0.25}},
      {16, {.heads = 2, .causal = true, .scale = 0.5}},
      {20, {.heads = 1, .causal = false, .scale = 0.5, .silu = true}},
      {72,
       {.heads = 1, .causal = true, .scale = 0.5, .silu = true, .position_buckets = positions}}};
  std::mt19937 generator(0);
  Rows rows{.ids = {{}}};
  for (const int length : {200, 0, 1, 64, 129}) {
    std::vector<uint32_t>& ids = rows.ids[0].emplace_back(length);
    for (uint32_t& id : ids) id = generator() % kIds;
    ++rows.count;
  }
  for (const auto& [width, rule] : cases) {
    INFO("heads of " << width);
    Graph graph(
        {.sparse = {{.name = "id", .rows = kIds, .ragged = true, .max_length = kMaxLength}}},
        rows.count + 1, {.tokens = {{0, 400}}});
    std::map<std::string, Array> states;
    const auto drawn = [&](const std::string& name, const Dims& dims) {
      states[name] = Array::random(dims, generator);
      return state(graph, {.name = name, .type = {DType::kF32, dims}});
    };
    const auto of_tokens = [&](const std::string& name, int64_t columns) {
      return lookup_each(drawn(name, {kIds, columns}), {0}, tokens_of(graph, 0));
    };
    const Tensor projections = map(ScalarOp::kTanh, {of_tokens("in", 3 * rule.heads * width)});
    const Tensor bias = rule.buckets() > 0 ? drawn("bias", {rule.buckets()}) : Tensor{};
    const Tensor result = attention(projections, rule, bias);
    const Gradients gradients(sum(result * of_tokens("out", rule.heads * width), {0, 1}));
    output("result", result);
    output("gradient", gradients.dense(projections));
    if (bias) output("bias's gradient", gradients.dense(bias));
    check_in_bf16(device, graph, rows, states);
  }
}

TEST_ON_DEVICES("a softmax over candidates in BF16 matches the reference") {
  constexpr int64_t kRows = 270;
  std::mt19937 generator(0);
  for (const int width : {12, 36, 128, 300}) {
    INFO("width " << width);
    Graph graph({.dense = {{.name = "user", .width = width}, {.name = "item", .width = width}},
                 .sparse = {{.name = "id", .rows = 50}}},
                kRows + 70);
    const Tensor users = dense_input(graph, 0);
    const Tensor items = dense_input(graph, 1);
    const Tensor ids = fingerprints(graph, 0, Extent::rows());
    const Tensor losses =
        candidate_loss(users, sum(users * items, {1}, true), ids, {items, ids, constant(graph, 0)});
    // The positive's own gradient is exact, and would hide errors in the rest.
    const Gradients gradients(sum(losses + sum(users * items, {1}, true), {0, 1}));
    output("losses", losses);
    output("users", gradients.dense(users));
    output("items", gradients.dense(items));
    Rows rows{.count = kRows, .ids = {{}}};
    for (int i = 0; i < 2; ++i)
      rows.dense.push_back(Array::random({kRows, width}, generator, -0.5, 0.5));
    for (uint32_t row = 0; row < kRows; ++row) rows.ids[0].push_back({row % 50});
    check_in_bf16(device, graph, rows, {});
  }
}

}  // namespace
}  // namespace lockstep::test
