// Steps that are too large for the compiler, or for a GPU's kernels.
#include <algorithm>

#include "base/error.h"
#include "compiler/passes/passes.h"
#include "compiler/schedule/schedule.h"
#include "core/graph.h"
#include "devices/cuda/kernels/source.h"
#include "runtime/tables/table.h"
#include "tests/runtime/graph_runner.h"
#include "tests/support/devices.h"

namespace lockstep::test {
namespace {

std::set<std::string> none_whole() { return {}; }

constexpr int64_t kGi = int64_t{1} << 30;

Tensor weights(Graph& graph, const Dims& dims) {
  return state(graph, {std::to_string(graph.states().size()), {DType::kF32, dims}});
}

std::string cuda_source(const Graph& graph) {
  std::string text;
  const Plan plan = compile_graph(graph, {.device = DeviceKind::kCuda});
  for (const Instruction& instruction : plan.instructions) {
    const auto& spec = std::get<KernelSpec>(instruction.work);
    text += cuda::write_source(std::get<LoopsKernel>(spec.body), spec).text;
  }
  return text;
}

TEST_CASE("a tensor of over 2^44 elements is refused, however it comes about") {
  Graph graph({}, 1);
  const Tensor column = weights(graph, {1 << 22, 1});
  const auto refused = ContainsSubstring("over 2^44 elements");
  const Tensor largest = column * reshape(column, {1, -1});
  CHECK_THROWS_WITH(concat({largest, column}, 1), refused);
  CHECK_THROWS_WITH(weights(graph, {kGi, kGi, kGi}), refused);
  CHECK_THROWS_WITH(reshape(column, {-1, 4 * kGi, 4 * kGi}), refused);
  CHECK_THROWS_AS(reshape(column, {-4 * kGi, -4 * kGi}), InputError);
}

TEST_CASE("a step of over 20,000 launches is refused") {
  Graph graph({}, 1);
  Tensor x = weights(graph, {});
  for (int i = 0; i < 20'000; ++i) x = -x;
  output("x", x);
  CHECK_THROWS_WITH(compile_graph(graph, {.fuse = false}), ContainsSubstring("20001 launches"));
  CHECK(compile_graph(graph, {}).instructions.size() == 1);
}

TEST_CASE("a step that stores over 50,000 values is refused") {
  std::vector<BufferInfo> buffers(50'001);
  Task task;
  for (int buffer = 0; buffer < std::ssize(buffers); ++buffer)
    task.uses.push_back({buffer, false, true});
  CHECK_THROWS_WITH(assign_arena_offsets({task}, {}, buffers),
                    ContainsSubstring("store 50001 values"));
}

TEST_CASE("a table's rows, a step's ids and its runs of micro-batches have limits") {
  Graph graph({.sparse = {{.rows = 9, .width = 1 << 10}}}, 1 << 20);
  CHECK_THROWS_WITH(lookup(weights(graph, {4 * kGi - 1, 1}), {{}}),
                    ContainsSubstring("the limit is 4294967294"));
  const Tensor table = weights(graph, {4 * kGi - 2, 1});
  const Tensor slots = lookup(table, std::vector<Bag>(1 << 10));
  output("total", sum(slots, {0}));
  CHECK_NOTHROW(compile_graph(graph, {.micro_batches = 256}));
  CHECK_THROWS_WITH(compile_graph(graph, {.micro_batches = 257}),
                    ContainsSubstring("256 runs is the limit"));
  output("gradient", to_dense({{{slots, slots}}}));
  CHECK_NOTHROW(compile_graph(graph, {}));
  CHECK_THROWS_WITH(compile_graph(graph, {.ranks = 2}), ContainsSubstring("2^31 ids"));
}

TEST_CASE("a table that grows has up to 16,384 slots, and 2^31 - 2 keys on a rank", "[cpu]") {
  const auto tables_for = [](int64_t slots) {
    Graph graph({.sparse = {{.keyed = true}}}, 1);
    output("rows", lookup(weights(graph, {slots, 1}), {{}}));
    return manage_tables(graph, Mode::kTrain, {}, none_whole).at(0);
  };
  CHECK(tables_for(16'384).grows);
  CHECK_THROWS_WITH(tables_for(16'385), ContainsSubstring("it has over 16384 slots"));

  const auto device = open_or_skip(DeviceKind::kCpu);
  const TableOptions options;
  TableBytes left{1 << 20, 1 << 20};
  Table table(*device, tables_for(1), options, left, 1);
  const auto too_many = ContainsSubstring("at most 2147483646 keys");
  CHECK_THROWS_WITH(table.reserve(2 * kGi - 1, 0), too_many);
  CHECK_THROWS_AS(table.reserve(2 * kGi - 1, 0), RecurringError);
  // At the limit, only the memory is lacking.
  CHECK_THROWS_WITH(table.reserve(2 * kGi - 2 - table.counters().entries, 0), !too_many);
}

TEST_CASE("a fixed table leaves the device only with up to 2^31 - 2 rows a rank") {
  const auto layout_of = [](int64_t rows) {
    Graph graph({.sparse = {{.rows = 9}}}, 1);
    output("rows", lookup(weights(graph, {rows, 1}), {{}}));
    return manage_tables(graph, Mode::kTrain, {.tables = {.placement = TablePlacement::kHost}},
                         none_whole)
        .at(0);
  };
  CHECK(layout_of(2 * kGi - 2).placement == TablePlacement::kHost);
  const TableLayout larger = layout_of(2 * kGi - 1);
  CHECK(larger.placement == TablePlacement::kReplicated);
  CHECK_THAT(larger.reason, ContainsSubstring("over 2^31 rows"));
}

TEST_CASE("a step exchanges under 2^28 keys") {
  const auto tables_for = [](int64_t keys_a_rank) {
    Graph graph({.sparse = {{.rows = 9}}}, keys_a_rank);
    output("rows", lookup(weights(graph, {9, 1}), {{}}));
    CompileOptions options = {.ranks = 2};
    options.tables.settled["0"] = {TablePlacement::kSharded, keys_a_rank};
    return manage_tables(graph, Mode::kTrain, options, none_whole);
  };
  CHECK_NOTHROW(tables_for(kGi / 8 - 1));
  CHECK_THROWS_WITH(tables_for(kGi / 8), ContainsSubstring("over 2^28 keys"));
}

TEST_CASE("a GPU addresses a large table in 64 bits, and refuses loops that 32 cannot count") {
  Graph graph({}, 1);
  const Tensor table = weights(graph, {kGi / 8, 64});
  const auto refused = ContainsSubstring("a GPU cannot loop over");
  SECTION("row by row") {
    assign(table, table * 2);
    CHECK_THAT(cuda_source(graph), ContainsSubstring("row * 64ULL"));
  }
  SECTION("one sum") {
    output("sum", sum(table, {0, 1}));
    CHECK_THROWS_WITH(cuda_source(graph), refused);
  }
  SECTION("down the columns") {
    output("sums", sum(table, {0}));
    CHECK_THROWS_WITH(cuda_source(graph), refused);
  }
  SECTION("as one vector") {
    const Tensor vector = weights(graph, {4 * kGi});
    assign(vector, vector * 2);
    CHECK_THROWS_WITH(cuda_source(graph), refused);
  }
}

TEST_CASE("a GPU refuses a batch of over 16 GiB, and a join of over 4094 tensors") {
  Graph graph({.dense = {{.width = 1 << 12}}}, 1 << 20);
  SECTION("the batch") {
    output("x", dense_input(graph, 0));
    CHECK_THROWS_WITH(cuda_source(graph), ContainsSubstring("lower data.batch_size"));
  }
  SECTION("the join") {
    std::vector<Tensor> pieces(4095);
    for (Tensor& piece : pieces) piece = weights(graph, {1});
    output("all", concat(pieces, 0));
    CHECK_THROWS_WITH(cuda_source(graph), ContainsSubstring("4096 operands"));
  }
}

TEST_CASE("updates of more tensors than a GPU's kernel can take are shared among launches",
          "[cpu]") {
  Graph graph({}, 1);
  std::map<std::string, Array> states;
  for (int i = 0; i < 4200; ++i) {
    const Tensor x = weights(graph, {2});
    assign(x, x * x + i);
    states[std::to_string(i)] = {{2}, {1, 2}};
  }
  CHECK_NOTHROW(cuda_source(graph));
  const auto results = run_graph(*open_or_skip(DeviceKind::kCpu), graph, {}, states);
  CHECK(std::ranges::all_of(results, [](const auto& result) {
    const double i = std::stod(result.first);
    return result.second.values == std::vector{1 + i, 4 + i};
  }));
}

}  // namespace
}  // namespace lockstep::test
