// Random programs give the reference's numbers, whichever passes run.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/plan_printer.h"
#include "tests/support/ranks.h"
#include "tests/worker/random_program.h"
#include "tests/worker/reference.h"

namespace lockstep::test {
namespace {

// A program, a way to compile it, and each rank's share of a batch.
struct Trial {
  Trial(uint32_t seed, DeviceKind device, int rank = 0, int ranks = 1) : program(seed) {
    std::mt19937 generator(seed + 1);
    const auto among = [&]<typename T>(std::initializer_list<T> choices) {
      return choices.begin()[generator() % choices.size()];
    };
    const auto one_in = [&](uint32_t count) { return generator() % count == 0; };
    // From 256 and 2048 rows on, a GPU's tiles have several.
    const int64_t capacity = among({1, 2, 7, 7, 33, 33, 64, 70, 70, 261, 2051});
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
  }

  // The step as it was written: a launch for each primitive.
  void turn_passes_off() {
    options = {.device = options.device,
               .row_capacity = options.row_capacity,
               .ragged_id_capacity = options.ragged_id_capacity,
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

  RandomProgram program;
  CompileOptions options;
  int64_t own_rows = 0;
  int64_t all_rows = 0;
};

class Checker {
 public:
  void check(const Trial& trial, const Plan& plan, Device& device,
             Communicator* communicator = nullptr) {
    INFO(trial.description());
    const RandomProgram& program = trial.program;
    const int64_t first_row = trial.options.first_row;
    const std::map<std::string, Array> states = program.states();
    const std::map<std::string, Array> actual =
        run_plan(device, communicator, plan, trial.options.seed, program.schema(),
                 program.rows(first_row, first_row + trial.own_rows), states);
    counts_ = trial.options.precision == Precision::kFp32;
    for (auto [name, expected] : evaluate(program.graph(1), program.rows(0, trial.all_rows), states,
                                          trial.options.precision)) {
      INFO(name);
      if (!states.contains(name)) {
        keep_own_rows(expected, plan.output(name).type, trial);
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
  static void keep_own_rows(std::vector<Estimate>& values, const TensorType& type,
                            const Trial& trial) {
    if (!type.batched) return;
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
    checker.check(trial, trial.plan(), device);
    // A GPU would compile hundreds of kernels for each.
    if (!on_cpu && seed % 8 != 0) continue;
    trial.turn_passes_off();
    checker.check(trial, trial.plan(), device);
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
    if (to_text(plan).find("+gate") == std::string::npos) checker.check(trial, plan, *cpu);
  }
  CHECK(checker.share_held_closely() > 0.8);
}

TEST_ON_RANKS("random programs on several ranks match the reference on all their rows", 2, 3) {
  Checker checker;
  for (uint32_t seed : seeds(rank.device.kind() == DeviceKind::kCpu ? 25 : 3)) {
    INFO("seed " << seed);
    const Trial trial(seed, rank.device.kind(), rank.index, rank.size);
    checker.check(trial, trial.plan(), rank.device, &rank.communicator);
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
