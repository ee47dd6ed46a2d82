// What plans promise as the ranks grow in number.
#include "compiler/autodiff.h"
#include "core/network.h"
#include "core/plan_printer.h"
#include "data/synthetic/workloads.h"
#include "runtime/job_setup.h"
#include "tests/compiler/plan_search.h"
#include "tests/support/test.h"

namespace lockstep::test {
namespace {

Plan plan_on(int ranks, const std::string& workload, int64_t rows,
             const std::function<void(CompileOptions&)>& change = {}) {
  const Job job = workload_job(workload, rows * ranks, DeviceKind::kCuda);
  const JobSetup setup(job, RankInfo{DeviceKind::kCuda, 0, ranks});
  CompileOptions options = setup.step_loop_options(Mode::kTrain).compile;
  for (const SparseField& field : setup.program().schema().sparse) {
    if (field.ragged)
      options.ragged_id_capacity += rows * std::max<int64_t>(field.max_length + 1, 12);
  }
  if (change) change(options);
  return compile_step(setup.program(), Mode::kTrain, options);
}

std::vector<Collective> collectives_of(const Plan& plan, bool ahead) {
  std::vector<Collective> found;
  for (const Instruction& instruction : plan.instructions) {
    const auto* collective = work_of<Collective>(instruction);
    if (collective && instruction.works_ahead() == ahead) found.push_back(*collective);
  }
  return found;
}

int64_t count_of(const std::vector<Collective>& collectives, Collective::Kind kind) {
  return std::ranges::count(collectives, kind, &Collective::kind);
}

struct RankLoad {
  int64_t sent_bytes = 0;
  int64_t sorted_ids = 0;
  int64_t memory = 0;
};

RankLoad load_of(const Plan& plan, int ranks) {
  const MemoryUse use = memory_use(plan);
  RankLoad load{.memory = use.parameters + use.other_state + use.managed_tables + use.offloaded +
                          plan.arena_bytes + Executor::slots_for(plan) * plan.batch_space_bytes()};
  for (const Instruction& instruction : plan.instructions) {
    if (const auto* collective = work_of<Collective>(instruction))
      load.sent_bytes += Network{DeviceKind::kCuda, ranks}.sent_bytes(*collective);
    if (work_of<SortEntriesKernel>(instruction))
      load.sorted_ids += std::get<KernelSpec>(instruction.work).operands[0].elements;
  }
  return load;
}

TEST_CASE("a rank of 512 sends, sorts and holds at most 3 times what one of 8 does") {
  const std::map<std::string, int64_t> rows{{"deepfm", 8192}, {"dlrm", 8192}, {"slotdnn", 2048},
                                            {"dcnv2", 8192},  {"mmoe", 4096}, {"din", 4096},
                                            {"sasrec", 256},  {"hstu", 128},  {"twotower", 8192}};
  const std::vector<std::optional<TablePlacement>> placements{
      std::nullopt, TablePlacement::kSharded, TablePlacement::kHost};
  for (const std::string& workload : workload_names()) {
    for (const auto& placement : placements) {
      const auto load_on = [&](int ranks) {
        const auto place = [&](CompileOptions& options) { options.tables.placement = placement; };
        return load_of(plan_on(ranks, workload, rows.at(workload), place), ranks);
      };
      const RankLoad few = load_on(8);
      for (const int ranks : {64, 512}) {
        INFO(workload << " on " << ranks << ", " << (placement ? name_of(*placement) : "AUTO"));
        const RankLoad many = load_on(ranks);
        CHECK(many.sent_bytes <= 3 * few.sent_bytes);
        CHECK(many.sorted_ids <= 3 * few.sorted_ids);
        CHECK(many.memory <= 3 * few.memory);
      }
    }
  }
}

TEST_CASE("keys and votes travel a step early, and rows and gradients in 16 bits") {
  const Plan plan = plan_on(8, "dlrm", 8192);
  const std::vector<Collective> ahead = collectives_of(plan, true);
  REQUIRE(ahead.size() == 2);
  CHECK(count_of(ahead, Collective::Kind::kAllToAll) == 1);
  const std::vector<Collective> own = collectives_of(plan, false);
  CHECK(own.front().kind == Collective::Kind::kAllToAll);
  CHECK(count_of(own, Collective::Kind::kAllToAll) == 2);
  for (const Collective& collective : own) {
    const bool has_rows = collective.kind == Collective::Kind::kAllToAll;
    CHECK(collective.dtype == (has_rows ? DType::kBF16 : DType::kF32));
  }
  // The network is idle once the rows have come.
  CHECK_FALSE(plan.instructions[find_work<Collective>(plan)[0]].works_ahead());
}

TEST_CASE("weight gradients are computed while the tables' gradients travel") {
  const Plan plan = plan_on(8, "dcnv2", 8192);
  int covering = 0;
  for (const Instruction& instruction : plan.instructions) {
    const auto* collective = work_of<Collective>(instruction);
    if (collective && collective->kind == Collective::Kind::kAllToAll) covering = 0;
    if (work_of<MatmulKernel>(instruction) && instruction.stream == Plan::kMainStream) ++covering;
  }
  CHECK(covering > 0);
}

TEST_CASE("free memory chooses only between placements that round alike") {
  const auto placed = [](int64_t rows, int64_t free_bytes) {
    const auto limit = [&](CompileOptions& options) { options.tables.device_bytes = free_bytes; };
    return plan_on(8, "deepfm", rows, limit).tables.at(0).placement;
  };
  CHECK(placed(512, int64_t{1} << 36) == TablePlacement::kSharded);
  CHECK(placed(512, 8 << 20) == TablePlacement::kHost);
  // So many ids reach most rows of the table.
  CHECK(placed(1 << 18, int64_t{1} << 36) == TablePlacement::kReplicated);
  CHECK_THROWS_WITH(placed(1 << 18, 60 << 20), ContainsSubstring("set strategy.tables to SHARDED"));
}

// Two tables, which one slot reads. Evaluation may also sum all of the first.
class TwoTables final : public Program {
 public:
  explicit TwoTables(bool evaluates_whole) : evaluates_whole_(evaluates_whole) {}

  const BatchSchema& schema() const override { return schema_; }
  void build(Graph& graph, Mode mode) const override {
    const Tensor wide = state(graph, {"wide", {DType::kF32, {kRows, 8}}});
    const Tensor thin = state(graph, {"thin", {DType::kF32, {kRows, 1}}});
    const Tensor scores = sum(lookup(wide, {{}}), {1}, true) + lookup(thin, {{}});
    if (mode != Mode::kTrain) {
      output(kScoresOutput, evaluates_whole_ ? scores + reduce_all(Reduction::kSum, wide) : scores);
      return;
    }
    const Tensor loss = mean(scores * scores, {0, 1});
    output(kLossOutput, loss);
    Gradients gradients(loss);
    for (const Tensor table : {wide, thin}) {
      update_rows({table}, gradients.rows(table), {},
                  [](const Tensors& states, Tensor gradient, const Tensors&) {
                    return Tensors{states[0] - gradient};
                  });
    }
  }

 private:
  static constexpr int64_t kRows = 10'000'000;
  bool evaluates_whole_;
  BatchSchema schema_{.sparse = {{.rows = kRows}}};
};

TEST_CASE("tables share each exchange") {
  const Plan plan = compile_step(
      TwoTables(false), Mode::kTrain,
      {.ranks = 4, .row_capacity = 512, .tables = {.placement = TablePlacement::kSharded}});
  CHECK(count_of(collectives_of(plan, true), Collective::Kind::kAllToAll) == 1);
  const std::vector<Collective> own = collectives_of(plan, false);
  CHECK(count_of(own, Collective::Kind::kAllToAll) == 2);
  // Their status is in the loss's bucket.
  CHECK(count_of(own, Collective::Kind::kAllReduce) == 1);
}

TEST_CASE("a table that evaluation uses whole stays whole in training") {
  const Plan plan = compile_step(
      TwoTables(true), Mode::kTrain,
      {.ranks = 4, .row_capacity = 512, .tables = {.placement = TablePlacement::kSharded}});
  REQUIRE(plan.tables.size() == 2);
  for (const TableLayout& table : plan.tables)
    CHECK(table.is_managed() == (table.name() == "thin"));
}

}  // namespace
}  // namespace lockstep::test
