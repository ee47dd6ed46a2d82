#include <algorithm>

#include "base/error.h"
#include "compiler/builder.h"
#include "tests/compiler/plan_search.h"
#include "tests/compiler/preset_plans.h"
#include "tests/support/test.h"

namespace lockstep::test {
namespace {

const CompileOptions kTwoGpus{.device = DeviceKind::kCuda,
                              .ranks = 2,
                              .row_capacity = 512,
                              .precision = Precision::kTf32,
                              .bucket_bytes = 1024,
                              .side_streams = 6};

std::vector<int> collectives_of(const Plan& plan, Collective::Kind kind) {
  return find_work<Collective>(plan, [&](const Collective& each) { return each.kind == kind; });
}

size_t stage_count(const LoopsKernel& kernel) {
  size_t count = 0;
  for (const LoopGroup& group : kernel.groups) count += group.stages.size();
  return count;
}

TEST_CASE("the verifier rejects a plan with any one wait removed") {
  const Plan plan = preset_plan(kDeepFm, kTwoGpus);
  int removed = 0;
  for (size_t index = 0; index < plan.instructions.size(); ++index) {
    for (int wait : plan.instructions[index].waits) {
      Plan broken = plan;
      std::erase(broken.instructions[index].waits, wait);
      CHECK_THROWS_WITH(verify(broken), ContainsSubstring("races with"));
      ++removed;
    }
  }
  CHECK(removed > 10);
}

TEST_CASE("the verifier rejects wrong memory and wrong streams") {
  Plan plan = preset_plan(kDeepFm, kTwoGpus);
  SECTION("an arena that is too small") {
    plan.arena_bytes /= 2;
    CHECK_THROWS_WITH(verify(plan), ContainsSubstring("out of bounds"));
  }
  SECTION("an operand that nothing wrote") {
    plan.instructions[find_work<MatmulKernel>(plan).back()].operands[0].range.offset += 256;
    CHECK_THROWS_WITH(verify(plan), ContainsSubstring("do not hold its operand"));
  }
  SECTION("a product's operand that cuBLASLt could not read") {
    plan.instructions[find_work<MatmulKernel>(plan).back()].operands[0].range.offset += 16;
    CHECK_THROWS_WITH(verify(plan), ContainsSubstring("misaligned"));
  }
  SECTION("a collective on a compute stream") {
    plan.instructions[collectives_of(plan, Collective::Kind::kAllReduce).front()].stream =
        Plan::kMainStream;
    CHECK_THROWS_WITH(verify(plan), ContainsSubstring("wrong stream"));
  }
}

TEST_CASE("a step opens with the vote, and buckets start during the backward pass") {
  const Plan plan =
      preset_plan("model { deepfm { hidden: [32, 32, 16] } } optimizer { adam {} }", kTwoGpus);
  const std::vector<int> sums = collectives_of(plan, Collective::Kind::kAllReduce);
  REQUIRE(sums.size() > 2);
  const Collective vote{Collective::Kind::kAllReduce, DType::kI64, sizeof(Votes) / sizeof(int64_t)};
  CHECK(*work_of<Collective>(plan.instructions[sums[0]]) == vote);
  // So small a table's gradient is in a bucket too.
  CHECK(find_work<Collective>(plan) == sums);
  const std::vector<int> products = find_work<MatmulKernel>(plan);
  CHECK(sums[1] < products.back());
}

TEST_CASE("ranks launch the same collectives, and the hash shows when they would not") {
  CompileOptions other = kTwoGpus;
  other.rank = 1;
  const uint64_t hash = preset_plan(kDeepFm, kTwoGpus).collective_hash();
  CHECK(preset_plan(kDeepFm, other).collective_hash() == hash);
  other.bucket_bytes = 1 << 20;
  CHECK(preset_plan(kDeepFm, other).collective_hash() != hash);
}

TEST_CASE("fusion leaves a few launches beside the matrix products, and one rank no collective") {
  CompileOptions options{.row_capacity = 512};
  const Plan plan = preset_plan(kDeepFm, options);
  CHECK(find_work<MatmulKernel>(plan).size() == 6);
  const auto is_layer = [](const MatmulKernel& x) { return x.epilogue == Epilogue::kBiasRelu; };
  CHECK(find_work<MatmulKernel>(plan, is_layer).size() == 2);
  const auto looks_up_all = [](const LoopsKernel& x) { return looked_up_slots(x) == 5; };
  CHECK(find_work<LoopsKernel>(plan, looks_up_all).size() == 1);
  CHECK(find_work<Collective>(plan).empty());
  CHECK(plan.instructions.size() <= 16);
  options.fuse = false;
  CHECK(preset_plan(kDeepFm, options).instructions.size() > 100);
}

TEST_CASE("the arena reuses the memory of values that are dead") {
  const Plan plan = preset_plan(kDeepFm, {.row_capacity = 512, .fuse = false});
  int64_t written = 0;
  for (const Instruction& instruction : plan.instructions) {
    for (const auto& [range, writes] : instruction.operands) {
      written += writes && range.space == Space::kArena ? range.bytes : 0;
    }
  }
  CHECK(plan.arena_bytes < written / 3);
}

TEST_CASE("lookups of 400 slots in one table become one") {
  Graph graph({.sparse = std::vector<SparseField>(400, {.rows = 10, .ragged = true})}, 64);
  const Tensor table = state(graph, {"table", {DType::kF32, {10, 8}}});
  std::vector<Tensor> slots(400);
  for (int field = 0; field < 400; ++field) {
    slots[field] = reshape(lookup(table, {{.field = field}}), {64, 1, 8});
  }
  output("all", concat(slots, 1));
  const Plan plan = compile_graph(graph, {});
  REQUIRE(plan.instructions.size() == 1);
  const auto* kernel = work_of<LoopsKernel>(plan.instructions[0]);
  REQUIRE(kernel != nullptr);
  CHECK(stage_count(*kernel) == 1);
  CHECK(looked_up_slots(*kernel) == 400);
}

TEST_CASE("what is done to the same columns of 400 slots is done at once") {
  Graph graph({.dense = {{.width = 2}, {.width = 400 * 11}}}, 64);
  const Tensor slots = dense_input(graph, 1);
  std::vector<Tensor> pieces;
  for (int first = 0; first < 400 * 11; first += 11) {
    pieces.push_back(dense_input(graph, 0));
    pieces.push_back(map(ScalarOp::kLog, {slice(slots, 1, first, first + 1) + 1}));
    pieces.push_back(slice(slots, 1, first + 2, first + 11));
  }
  output("all", concat(pieces, 1));
  const Plan plan = compile_graph(graph, {});
  REQUIRE(plan.instructions.size() == 1);
  const auto* kernel = work_of<LoopsKernel>(plan.instructions[0]);
  REQUIRE(kernel != nullptr);
  CHECK(stage_count(*kernel) == 4);
}

TEST_CASE("shapes that do not fit are refused by name") {
  Graph graph({.dense = {{.width = 6}}}, 4);
  const Tensor x = dense_input(graph, 0);
  const Tensor w = state(graph, {"w", {DType::kF32, {4, 6}}});
  CHECK_THROWS_WITH(x + w, ContainsSubstring("cannot broadcast f32[4,6] to f32[<=4,6]"));
  CHECK_THROWS_WITH(matmul(x, w), ContainsSubstring("cannot multiply f32[<=4,6] by f32[4,6]"));
  CHECK_THROWS_WITH(reshape(x, {8, 3}), ContainsSubstring("across its rows"));
  CHECK_THROWS_WITH(slice(x, 1, 2, 7), ContainsSubstring("no slice 2:7"));
  CHECK_THROWS_AS(assign(w, x), InputError);
}

}  // namespace
}  // namespace lockstep::test
