// Random programs give the reference's numbers, whichever passes run.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/graph.h"
#include "runtime/step_loop.h"
#include "tests/compiler/plan_search.h"
#include "tests/runtime/random_program.h"
#include "tests/runtime/reference.h"
#include "tests/support/ranks.h"

namespace lockstep::test {
namespace {

using Results = std::map<std::string, Array>;

// Its rows, and then empty batches.
class OneBatch final : public BatchSource {
 public:
  OneBatch(Device& device, const BatchSchema& schema, int64_t capacity, Rows rows)
      : device_(device), schema_(schema), layout_(schema, capacity), rows_(std::move(rows)) {}

  Batch next() override {
    const int64_t bytes = layout_.bytes(rows_.count * RandomProgram::kMostRaggedWords);
    std::byte* data = memory_.emplace_back(device_.allocate_pinned(bytes)).get();
    const int64_t ragged_ids = pack(rows_, schema_, layout_, data);
    return {data, std::exchange(rows_.count, 0), ragged_ids};
  }
  void commit() override {}
  void finish_epoch() override {}
  RowCounts counts() const override { return {}; }

 private:
  Device& device_;
  const BatchSchema& schema_;
  BatchLayout layout_;
  Rows rows_;
  std::vector<Buffer> memory_;
};

// A program, a way to compile it, and each rank's share of a batch.
struct Trial {
  Trial(uint32_t seed, DeviceKind device, int rank = 0, int ranks = 1) : program(seed) {
    std::mt19937 generator(seed + 1);
    const auto among = [&]<typename T>(std::initializer_list<T> choices) {
      return choices.begin()[generator() % choices.size()];
    };
    const auto one_in = [&](uint32_t count) { return generator() % count == 0; };
    // From 256 and 2048 rows on, a GPU's tiles have several.
    const int64_t capacity = program.has_sequences()
                                 ? among({1, 2, 7, 20, 33})
                                 : among({1, 2, 7, 7, 33, 33, 64, 70, 70, 261, 2051});
    const int64_t most = capacity > 261 && !one_in(8) ? 100 : capacity;
    options = {.device = device, .rank = rank, .ranks = ranks, .row_capacity = capacity};
    for (int other = 0; other < ranks; ++other) {
      const int64_t some = 1 + static_cast<int64_t>(generator() % most);
      const int64_t count = one_in(12) ? 0 : among({most, some});
      if (other == rank) {
        options.first_row = all_rows;
        own_rows = count;
      }
      all_rows += count;
    }
    options.ragged_id_capacity = most * RandomProgram::kMostRaggedWords;
    options.side_streams = among({0, 3});
    options.bucket_bytes = among({1, 300, 1 << 20});
    if (one_in(3))
      options.precision = among({Precision::kTf32, Precision::kBf16, Precision::kFp16});
    options.loss_scaling.initial = 2;
    options.micro_batches = among({1, 1, 1, 2, 3});
    options.offload = {one_in(5), one_in(5), among({1, 500, 1 << 20})};
    options.save_memory = one_in(4) || options.offload.optimizer || options.offload.parameters;
    options.sharding = among({Sharding::kNone, Sharding::kOptimizer, Sharding::kParameters});
    options.fuse_broadcasts = one_in(2);
    options.rings = ranks > 1 ? among({1, 1, 2}) : 1;
    options.lists = program.list_sizes();
    if (program.has_sequences()) options.micro_batches = 1;
  }

  // The step as it was written: a launch for each primitive.
  void turn_passes_off() {
    options = {.device = options.device,
               .row_capacity = options.row_capacity,
               .ragged_id_capacity = options.ragged_id_capacity,
               .lists = options.lists,
               .fuse = false};
  }

  std::string description() const {
    return fmt::format(
        "{} of {} rows, fuse {}, precision {}, {} micro-batches, offload {}/{}, save memory {}, "
        "sharding {}",
        own_rows, options.row_capacity, options.fuse, static_cast<int>(options.precision),
        options.micro_batches, options.offload.optimizer, options.offload.parameters,
        options.save_memory, static_cast<int>(options.sharding));
  }

  Plan plan() const { return compile_step(program, Mode::kTrain, options); }
  Rows rows() const { return program.rows(options.first_row, options.first_row + own_rows); }

  Results run(const Plan& plan, Device& device, Communicator* communicator = nullptr) const {
    return run_plan(device, communicator, plan, options.seed, program.schema(), rows(),
                    program.states());
  }

  // Through the step loop, which gives managed tables the room that they ask for.
  Results train(Device& device, Communicator* communicator) const {
    State state{HostGroup(device, communicator)};
    OneBatch source(device, program.schema(), options.row_capacity, rows());
    StepLoop loop(program,
                  {.compile = options,
                   .executor = {.poison = true},
                   .draw = [&](int64_t, int64_t, auto& words) { words = rows().drawn; }},
                  state);
    write_states(state, program.states());
    Results results;
    loop.run(source, {.observe = [&](const CommittedStep& step) {
               results = read_outputs(step.plan, step.outputs);
             }});
    results.merge(read_states(state));
    return results;
  }

  RandomProgram program;
  CompileOptions options;
  int64_t own_rows = 0;
  int64_t all_rows = 0;
};

class Checker {
 public:
  void check(const Trial& trial, const Results& actual) {
    INFO(trial.description());
    const RandomProgram& program = trial.program;
    const Results states = program.states();
    const Graph graph = program.graph(trial.options.row_capacity);
    counts_ = trial.options.precision == Precision::kFp32;
    for (auto [name, expected] :
         evaluate(graph, program.rows(0, trial.all_rows), states, trial.options.precision,
                  trial.options.ranks > 1 && trial.options.tables.placement.has_value())) {
      INFO(name);
      if (!states.contains(name)) {
        keep_own_rows(expected, output_type(graph, name), trial);
      } else if (trial.options.rank > 0) {
        continue;
      } else if (trial.all_rows == 0) {
        // A step without rows does not commit.
        std::ranges::transform(states.at(name).values, expected.begin(),
                               [](double value) { return Estimate{value}; });
      }
      compare(actual.at(name).values, expected);
    }
  }

  // Of the FP32 values, those whose error the reference bounds closely. The rest prove little.
  double share_held_closely() const { return held_closely_ / compared_; }

 private:
  static TensorType output_type(const Graph& graph, const std::string& name) {
    int id = 0;
    while (graph[id].op != Primitive(primitive::Output{name})) ++id;
    return graph[id].type;
  }

  static void keep_own_rows(std::vector<Estimate>& values, const TensorType& type,
                            const Trial& trial) {
    if (!type.batched()) return;
    const int64_t width = type.elements() / type.dims[0];
    values.erase(values.begin(), values.begin() + trial.options.first_row * width);
    values.resize(trial.own_rows * width);
    // The rest are zeros.
    values.resize(type.elements());
  }

  void compare(const std::vector<double>& actual, const std::vector<Estimate>& expected) {
    REQUIRE(actual.size() == expected.size());
    std::string fault;
    double close = 0;
    for (size_t i = 0; i < actual.size() && fault.empty(); ++i) {
      const auto [value, error] = expected[i];
      close += error <= 1e-4 * std::max(std::abs(value), 1.0) ? 1 : 0;
      if (std::isfinite(actual[i]) && !(std::abs(actual[i] - value) > error)) continue;
      fault = fmt::format("element {} is {}, not within {} of {}", i, actual[i], error, value);
    }
    if (fault.empty()) {
      SUCCEED();
    } else {
      FAIL_CHECK(fault);
    }
    if (!counts_) return;
    held_closely_ += close / static_cast<double>(actual.size());
    ++compared_;
  }

  bool counts_ = false;
  double held_closely_ = 0;
  double compared_ = 0;
};

TEST_ON_DEVICES("random programs match the reference, with passes on and off") {
  const bool on_cpu = device.kind() == DeviceKind::kCpu;
  Checker checker;
  for (uint32_t seed : seeds(on_cpu ? 150 : 16)) {
    INFO("seed " << seed);
    Trial trial(seed, device.kind());
    checker.check(trial, trial.run(trial.plan(), device));
    // A GPU would compile hundreds of kernels for each.
    if (!on_cpu && seed % 8 != 0) continue;
    trial.turn_passes_off();
    checker.check(trial, trial.run(trial.plan(), device));
  }
  CHECK(checker.share_held_closely() > 0.8);
}

// Compiling verifies a plan. A CPU can then run it too, but for products with a gate.
TEST_CASE("random programs that are planned for a GPU match the reference", "[cpu]") {
  const std::unique_ptr<Device> cpu = open_or_skip(DeviceKind::kCpu);
  Checker checker;
  for (uint32_t seed : seeds(100)) {
    INFO("seed " << seed);
    const Trial trial(seed, DeviceKind::kCuda);
    const Plan plan = trial.plan();
    const auto is_gated = [](const MatmulKernel& matmul) { return has_gate(matmul.epilogue); };
    if (find_work<MatmulKernel>(plan, is_gated).empty())
      checker.check(trial, trial.run(plan, *cpu));
  }
  CHECK(checker.share_held_closely() > 0.8);
}

TEST_ON_RANKS("random programs on several ranks match the reference on all their rows", 2, 3) {
  Checker checker;
  for (uint32_t seed : seeds(rank.device.kind() == DeviceKind::kCpu ? 25 : 3)) {
    INFO("seed " << seed);
    const Trial trial(seed, rank.device.kind(), rank.index, rank.size);
    checker.check(trial, trial.run(trial.plan(), rank.device, &rank.communicator));
  }
}

TEST_CASE("sharded ranks of random programs plan the same collectives, in either order") {
  std::vector<uint32_t> all = seeds(30);
  // Its last rank pads a run, which makes a stage of its own.
  all.push_back(446);
  for (uint32_t seed : all) {
    INFO("seed " << seed);
    for (bool save_memory : {false, true}) {
      const int ranks = 2 + static_cast<int>(seed % 2);
      const auto hash_of = [&](int rank) {
        Trial trial(seed, seed % 4 == 1 ? DeviceKind::kCuda : DeviceKind::kCpu, rank, ranks);
        trial.options.sharding = std::max(trial.options.sharding, Sharding::kOptimizer);
        trial.options.save_memory = save_memory;
        if (!save_memory) trial.options.offload = {};
        return trial.plan().collective_hash();
      };
      INFO("save memory " << save_memory);
      CHECK(hash_of(0) == hash_of(ranks - 1));
    }
  }
}

// A managed table leaves that row alone.
bool trains_a_padding_row(const Graph& graph) {
  for (int id = 0; id < graph.size(); ++id) {
    const auto* lookup = graph[id].as<primitive::Lookup>();
    if (lookup && lookup->bags[0].trains_padding && lookup->bags[0].padding_id >= 0) return true;
  }
  return false;
}

TEST_ON_RANKS("random programs with sharded and host tables match the reference", 1, 2) {
  Checker checker;
  for (uint32_t seed : seeds(rank.device.kind() == DeviceKind::kCpu ? 25 : 4)) {
    INFO("seed " << seed);
    Trial trial(seed, rank.device.kind(), rank.index, rank.size);
    if (trial.all_rows == 0 || trains_a_padding_row(trial.program.graph(1))) continue;
    trial.options.tables.placement =
        seed % 2 == 0 ? TablePlacement::kSharded : TablePlacement::kHost;
    checker.check(trial, trial.train(rank.device, rank.size > 1 ? &rank.communicator : nullptr));
  }
}

// The reference runs the gradients that autodiff gave, so those are checked here.
TEST_CASE("the gradients of random programs are their losses' slopes") {
  constexpr double kStep = 1e-6;
  for (uint32_t seed : seeds(100)) {
    INFO("seed " << seed);
    const RandomProgram program(seed, /*smooth=*/true);
    const Graph graph = program.graph(1);
    const Rows rows = program.rows(0, 5);
    std::map<std::string, Array> ahead = program.states();
    std::map<std::string, Array> behind = ahead;
    const Estimates stepped = evaluate(graph, rows, ahead);
    std::mt19937 generator(seed);
    double slope = 0;
    for (auto& [name, state] : ahead) {
      const Array direction = Array::random(state.dims, generator);
      for (size_t i = 0; i < state.values.size(); ++i) {
        slope += (state.values[i] - stepped.at(name)[i].value) * direction.values[i];
        state.values[i] += kStep * direction.values[i];
        behind.at(name).values[i] -= kStep * direction.values[i];
      }
    }
    const auto loss = [&](const auto& states) {
      return evaluate(graph, rows, states).at(kLossOutput)[0].value;
    };
    const double measured = (loss(ahead) - loss(behind)) / (2 * kStep);
    CHECK_THAT(slope, WithinRel(measured, 1e-6) || WithinAbs(measured, 1e-7));
  }
}

}  // namespace
}  // namespace lockstep::test
