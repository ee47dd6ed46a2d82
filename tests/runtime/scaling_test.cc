// Each way to train a table on several ranks, and the stand-in for those ranks.
#include "comm/stand_in.h"
#include "compiler/autodiff.h"
#include "data/synthetic/synthetic_rows.h"
#include "data/synthetic/workloads.h"
#include "runtime/job_setup.h"
#include "runtime/tables/tables.h"
#include "tests/compiler/plan_search.h"
#include "tests/runtime/training.h"

namespace lockstep::test {
namespace {

// Its rule moves a row even when the gradient is 0, and has a state for each row. The first two
// columns are counts.
TestProgram counting_program(int64_t table_rows) {
  return TestProgram([table_rows](Graph& graph) {
    const Tensor table = state(graph, {.name = "table",
                                       .type = {DType::kF32, {table_rows, kInputWidth}},
                                       .initializer = {Initializer::Kind::kUniform, -0.3, 0.3},
                                       .counted_columns = 2});
    const Tensor squares =
        state(graph, {"squares", {DType::kF32, {table_rows, 1}}, StateRole::kOptimizer});
    const Tensor pooled = lookup(table, {{.field = 0}}) + lookup(table, {{.field = 1}});
    const Tensor loss = mean(pooled * dense_input(graph, 1), {0, 1});
    output(kLossOutput, loss);
    const auto rule = [](const auto& states, Tensor gradient, const auto& scalars) {
      const Tensor total = states[1] + scalars[1];
      return std::vector{states[0] * 0.9 - scalars[0] * gradient / square_root(total + 0.1), total};
    };
    update_rows({table, squares}, Gradients(loss).rows(table), {constant(graph, 0.5)}, rule, true);
  });
}

TEST_ON_RANKS("a table that is summed, gathered or sharded trains as on one rank", 3) {
  struct Way {
    int64_t table_rows;
    TablePlacement placement;
    Collective::Kind sends;
  };
  for (const Way way : {Way{kTableRows, TablePlacement::kReplicated, Collective::Kind::kAllReduce},
                        Way{1 << 20, TablePlacement::kReplicated, Collective::Kind::kAllGather},
                        Way{kTableRows, TablePlacement::kSharded, Collective::Kind::kAllToAll},
                        Way{kTableRows, TablePlacement::kHost, Collective::Kind::kAllToAll}}) {
    INFO(way.table_rows << " rows " << name_of(way.placement));
    const TestProgram program = counting_program(way.table_rows);
    StepLoopOptions options;
    options.compile.tables.placement = way.placement;
    options.executor.poison = true;
    options.executor.delay_seed = 1;
    Training together(rank, program, options);
    std::set<Collective::Kind> kinds;
    together.run({.observe = [&](const CommittedStep& step) {
      for (const int index : find_work<Collective>(step.plan))
        kinds.insert(work_of<Collective>(step.plan.instructions[index])->kind);
    }});
    CHECK(kinds == std::set{Collective::Kind::kAllReduce, way.sends});
    const Tensors actual = together.tensors();
    if (rank.index != 0) continue;
    Training alone(rank, program, {}, true);
    alone.run();
    check_agreement(actual, alone.tensors());
  }
}

class DrawnBatches final : public BatchSource {
 public:
  static constexpr int kSteps = 12;

  DrawnBatches(Device& device, const BatchSchema& schema, int64_t rows, uint64_t seed)
      : device_(device), layout_(schema, rows), rows_(schema, seed) {}

  Batch next() override {
    std::byte* data = memory_.emplace_back(device_.allocate_pinned(layout_.bytes(0))).get();
    const Batch batch = rows_.fill(layout_, data);
    return std::ssize(memory_) <= kSteps ? batch : Batch{.data = data, .dry_lanes = 1};
  }
  void commit() override {}
  void finish_epoch() override {}
  RowCounts counts() const override { return {}; }

 private:
  Device& device_;
  BatchLayout layout_;
  SyntheticRows rows_;
  std::vector<Buffer> memory_;
};

// The distinct keys that this rank's shard served in the last step.
double keys_served(const HostGroup& group) {
  constexpr int64_t kRows = 256;
  Job job = workload_job("deepfm", kRows * group.size());
  job.mutable_model()->mutable_deepfm()->mutable_hidden()->Truncate(1);
  job.mutable_growth()->set_max_idle_steps(1000);
  for (Data::Sparse& sparse : *job.mutable_data()->mutable_sparse()) sparse.clear_rows();
  const JobSetup setup(job, RankInfo::of(group));
  DrawnBatches batches(group.device(), setup.program().schema(), kRows, group.rank());
  State state(group);
  StepLoop(setup.program(), setup.step_loop_options(Mode::kTrain), state).run(batches, {});
  int64_t served = 0;
  state.tables().all().begin()->second->read_entries([&](std::span<const KeyEntry> entries) {
    served += std::ranges::count(entries, DrawnBatches::kSteps - 1, &KeyEntry::last_step);
  });
  return static_cast<double>(served);
}

void check_stand_in(const Rank& rank) {
  const double real = keys_served(HostGroup(rank.device, &rank.communicator));
  if (rank.index != 0) return;
  const auto stand_in = stand_in_for({rank.device.kind(), rank.size}, rank.device, false);
  CHECK(real > 1000);
  CHECK_THAT(keys_served(HostGroup(rank.device, stand_in.get())), WithinRel(real, 0.1));
}

TEST_CASE("the stand-in gives a table the work of a real rank over gloo", "[cpu][ranks]") {
  run_on_ranks(DeviceKind::kCpu, {2, 4, 8}, check_stand_in);
}

TEST_CASE("the stand-in gives a table the work of a real rank over nccl", "[cuda][ranks]") {
  run_on_ranks(DeviceKind::kCuda, {2}, check_stand_in);
}

}  // namespace
}  // namespace lockstep::test
