// What the plans of whole jobs promise.
#include <fmt/format.h>

#include "data/load_job.h"
#include "data/synthetic/workloads.h"
#include "runtime/job_setup.h"
#include "tests/compiler/plan_search.h"
#include "tests/support/files.h"
#include "tests/support/test.h"

namespace lockstep::test {
namespace {

Plan plan_of_job(const Job& job, DeviceKind device) {
  const JobSetup setup(job, RankInfo{device});
  CompileOptions options = setup.step_loop_options(Mode::kTrain).compile;
  options.ragged_id_capacity =
      kAssumedIdsInBag * options.row_capacity * setup.program().schema().ragged_slots();
  return compile_step(setup.program(), Mode::kTrain, options);
}

// The job's data is a file named "rows".
Plan plan_of_text(const std::string& text, DeviceKind device) {
  const TempDir dir;
  dir.write("rows", "");
  return plan_of_job(load_job(dir.write("job.pbtxt", text)), device);
}

TEST_CASE("the first layer's input is stored only in its padded form") {
  const Plan plan = plan_of_job(workload_job("deepfm", 512, DeviceKind::kCuda), DeviceKind::kCuda);
  const auto stores_width = [&](int64_t width) {
    return std::ranges::any_of(plan.instructions, [&](const Instruction& instruction) {
      return std::ranges::any_of(instruction.operands, [&](const Use& use) {
        return use.range.space == Space::kArena && use.range.bytes == 512 * width * 4;
      });
    });
  };
  CHECK(stores_width(352));
  CHECK_FALSE(stores_width(351));
}

// Every kind of layer and activation.
constexpr const char* kEveryLayer = R"(model {
    layer { name: "user" embedding { slot: ["b", "a"] dim: 5 } }
    layer { name: "item" embedding { slot: ["tags", "c", "a"] dim: 4 pooling: MEAN } }
    layer { dense { column: ["x2", "x0"] } }
    layer { name: "numbers" batch_norm { momentum: 0.2 } }
    layer { name: "scale" linear { width: 4 } activation: SIGMOID }
    layer { name: "factors" input: "user" slice { begin: 1 } }
    layer { input: ["item", "scale"] multiply {} }
    layer { name: "scaled" layer_norm {} }
    layer { name: "dots" input: ["factors", "scaled"] dot {} dropout: 0.25 }
    layer { input: ["dots", "user", "numbers"] concat {} }
    layer { name: "crossed" cross { layers: 2 rank: 3 } activation: TANH }
    layer { name: "deep" mlp { hidden: [16, 4] } activation: RELU }
    layer { name: "pooled" input: "item" pool {} activation: SILU }
    layer { name: "gate" input: "numbers" linear { width: 4 } activation: SOFTMAX }
    layer { input: ["gate", "deep", "pooled", "factors"] mixture {} }
    layer { name: "output" linear { width: 3 } }
    layer { name: "fm" input: ["factors", "item"] fm {} }
    layer { input: ["output", "fm"] add {} }
    loss_weight: [1, 0.25, 2] })";

Plan plan_of_every_layer(const std::string& optimizer, int64_t table_rows) {
  constexpr const char* kJob = R"(
      data {{
        train: "rows" csv {{}} batch_size: 32
        label {{ name: "click" }} label {{ name: "spend" numeric: true }} label {{ name: "buy" }}
        dense {{ name: ["x0", "x1", "x2"] }}
        sparse {{ name: ["a", "b", "c"] rows: {0} }}
        sparse {{ name: "tags" rows: {0} multi_valued: true }}
      }}
      optimizer {{
        {1} {{ {2}: 0.1 }} clip_norm: 0.5 clip_value: 0.1
        schedule {{ warmup_steps: 5 cosine {{ steps: 10 }} }}
      }})";
  const char* penalty = optimizer == "ftrl" ? "l2" : "weight_decay";
  return plan_of_text(fmt::format(kJob, table_rows, optimizer, penalty) + kEveryLayer,
                      DeviceKind::kCpu);
}

// The stages and the tiles of each group of loops.
std::vector<std::pair<size_t, int64_t>> loop_sizes(const Plan& plan) {
  std::vector<std::pair<size_t, int64_t>> sizes;
  for (int index : find_work<LoopsKernel>(plan)) {
    for (const LoopGroup& group : work_of<LoopsKernel>(plan.instructions[index])->groups) {
      sizes.emplace_back(group.stages.size(), group.tiles());
    }
  }
  return sizes;
}

TEST_CASE("no step works on a whole table: one a million times the size takes the same work") {
  const auto updates = [](const Plan& plan) {
    return find_work<UpdateRowsKernel>(plan, [](const UpdateRowsKernel& x) { return !x.clears; });
  };
  for (const char* optimizer : {"sgd", "momentum", "adagrad", "adam", "adamw", "ftrl"}) {
    INFO(optimizer);
    const Plan small = plan_of_every_layer(optimizer, 41);
    const Plan large = plan_of_every_layer(optimizer, 41'000'000);
    CHECK(updates(small).size() == 2);
    CHECK(updates(large) == updates(small));
    CHECK(loop_sizes(large) == loop_sizes(small));
    CHECK(large.arena_bytes == small.arena_bytes);
  }
}

TEST_CASE("a Paddle program's 408 slots take one lookup") {
  const std::string folder = test_data("paddle/ctr-408slot-forward");
  constexpr const char* kJob = R"(
      paddle {{
        main_program: "{0}/old_update_main_program.bin"
        startup_program: "{0}/old_update_startup_program.bin"
        loss: "mean_0.tmp_0"
      }}
      data {{ train: "rows" slot_value {{}} batch_size: 16 }}
      optimizer {{ adam {{}} }})";
  const Plan plan = plan_of_text(fmt::format(kJob, folder), DeviceKind::kCuda);
  const std::vector<int> lookups =
      find_work<LoopsKernel>(plan, [](const LoopsKernel& x) { return looked_up_slots(x) > 0; });
  REQUIRE(lookups.size() == 1);
  CHECK(looked_up_slots(*work_of<LoopsKernel>(plan.instructions[lookups[0]])) == 408);
  CHECK(plan.instructions.size() <= 41);
}

TEST_CASE("HSTU's activations are not stored in f32") {
  const Job job = workload_job("hstu", 16, DeviceKind::kCuda);
  const Plan plan = plan_of_job(job, DeviceKind::kCuda);
  const int64_t projections = plan.lists[0].capacity * 4 * job.model().hstu().embedding_dim();
  int narrow = 0;
  for (const int index : find_work<LoopsKernel>(plan)) {
    for (const Operand& operand : std::get<KernelSpec>(plan.instructions[index].work).operands) {
      if (operand.elements != projections) continue;
      CHECK(operand.dtype == DType::kBF16);
      ++narrow;
    }
  }
  CHECK(narrow > 0);
}

}  // namespace
}  // namespace lockstep::test
