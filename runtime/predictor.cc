#include "runtime/predictor.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace lockstep {
namespace {

constexpr int64_t kLeastRows = 8;
// From one capacity to the next.
constexpr int64_t kCapacityFactor = 4;
constexpr int64_t kUsualIdsInBag = 4;
// A plan's memory follows its ids, so longer lists make smaller batches, and few plans are kept.
constexpr int64_t kManyIds = int64_t{1} << 17;
constexpr size_t kMostRunners = 12;
constexpr size_t kMostSplits = 4;
// Fewer rows gain more from sharing a batch with other requests.
constexpr size_t kLeastRowsToSplit = 32;

int64_t capacity_for(int64_t needed, int64_t least) {
  while (least < needed) least *= kCapacityFactor;
  return least;
}

float float_at(const std::byte* outputs, const PlanOutput& output) {
  float value = 0;
  std::memcpy(&value, outputs + output.offset, sizeof value);
  return value;
}

SharedInputs shared_inputs(const RowShape& shape, BatchPacker::Rows rows) {
  const auto find = [&](size_t count, const auto& part_of) {
    std::vector<bool> shared(count);
    for (size_t i = 0; i < count; ++i) {
      shared[i] = std::ranges::all_of(rows, [&](const uint32_t* row) {
        return std::ranges::equal(part_of(row, i), part_of(rows[0], i));
      });
    }
    return shared;
  };
  return {find(shape.dense, [](const uint32_t* row, size_t i) { return std::span(row + i, 1); }),
          find(shape.ids,
               [&](const uint32_t* row, size_t i) { return std::span(row + shape.dense + i, 1); }),
          find(shape.ragged, [&](const uint32_t* row, size_t i) {
            const uint32_t* ends = row + shape.dense + shape.ids;
            const uint32_t* ids = ends + shape.ragged;
            return std::span(ids + (i == 0 ? 0 : ends[i - 1]), ids + ends[i]);
          })};
}

}  // namespace

Predictor::Predictor(const JobSetup& setup, State& state)
    : program_(setup.program()),
      state_(state),
      options_(setup.step_loop_options(Mode::kPredict)),
      shape_(program_.schema()),
      graph_(program_.schema(), kLeastRows, options_.compile.lists) {
  program_.build(graph_, Mode::kPredict);
  for (int64_t rows = kMostRows; rows >= kLeastRows; rows /= kCapacityFactor) {
    const Plan& plan = runner_for(program_, rows, 0).executor->plan();
    width_ = plan.output(kScoresOutput).type.elements() / rows;
  }
}

int64_t Predictor::usual_ids(int64_t rows) const {
  return rows * static_cast<int64_t>(shape_.ragged) * kUsualIdsInBag;
}

Predictor::Runner& Predictor::runner_for(const Program& program, int64_t rows, int64_t ragged_ids) {
  CompileOptions& compile = options_.compile;
  compile.row_capacity = capacity_for(rows, kLeastRows);
  compile.ragged_id_capacity = capacity_for(ragged_ids, usual_ids(compile.row_capacity));
  // A sequence has no more tokens than the batch has ids.
  for (int field = 0; field < std::ssize(program_.schema().sparse); ++field) {
    const SparseField& sequence = program_.schema().sparse[field];
    if (sequence.max_length == 0) continue;
    compile.lists.tokens[program_.schema().sparse_column(field)] = std::min(
        compile.row_capacity * sequence.max_length, compile.ragged_id_capacity / sequence.words());
  }
  const std::tuple capacities(&program, compile.row_capacity, compile.ragged_id_capacity);
  if (const auto known = runners_.find(capacities); known != runners_.end()) return known->second;

  if (runners_.size() >= kMostRunners * (1 + splits_.size())) {
    std::erase_if(runners_, [&](const auto& runner) {
      return std::get<2>(runner.first) > usual_ids(std::get<1>(runner.first));
    });
  }
  state_.tables().advise(compile.tables);
  Plan plan = compile_step(program, Mode::kPredict, compile);
  state_.tables().declare(plan, compile);
  state_.declare(plan.states, compile);
  Device& device = state_.group().device();
  const BatchLayout layout = plan.batch_layout;
  Runner runner{device.allocate_pinned(layout.bytes(plan.ragged_id_capacity)),
                std::make_unique<BatchPacker>(program_.schema(), layout, false, 0),
                std::make_unique<Executor>(std::move(plan), device, nullptr, state_.memory(),
                                           options_.executor)};
  std::memset(runner.batch.get(), 0, layout.bytes(0));
  return runners_[capacities] = std::move(runner);
}

void Predictor::score_batch(const Program& program, BatchPacker::Rows rows, int64_t ids,
                            const Take& take) {
  const Runner& runner = runner_for(program, std::ssize(rows), ids);
  Executor& executor = *runner.executor;
  const Plan& plan = executor.plan();
  const Votes votes{.rows = std::ssize(rows)};
  std::memcpy(runner.batch.get(), &votes, sizeof votes);
  runner.packer->copy(rows, runner.batch.get());
  executor.upload(std::span(runner.batch.get(), plan.batch_layout.bytes(ids)));
  executor.launch();
  const std::byte* outputs = executor.collect().outputs;
  const bool has_committed = float_at(outputs, plan.output(kCommittedOutput)) != 0;
  if (!has_committed) executor.clear_latch();
  for (const PlanOutput& output : plan.outputs) {
    if (output.name.starts_with(kRefusalPrefix) && float_at(outputs, output) != 0)
      throw InputError("{}", output.name.substr(kRefusalPrefix.size()));
  }
  expect(has_committed, "one rank that predicts needs no care for its tables");
  if (!take) return;
  take({runner.batch.get(), std::ssize(rows), ids}, plan.batch_layout,
       {reinterpret_cast<const float*>(outputs + plan.output(kScoresOutput).offset),
        rows.size() * width_});
}

const SplitProgram* Predictor::split_for(BatchPacker::Rows rows) {
  if (rows.size() < kLeastRowsToSplit) return nullptr;
  const SharedInputs inputs = shared_inputs(shape_, rows);
  const std::vector<int> results = shared_results(graph_, inputs);
  if (const auto known = splits_.find(results); known != splits_.end()) return &known->second;
  if (results.empty() || splits_.size() == kMostSplits) return nullptr;
  const std::string name = fmt::format("lockstep/shared/{}", splits_.size());
  return &(splits_[results] = split_program(program_, inputs, name));
}

void Predictor::score(const SplitProgram& split, BatchPacker::Rows rows, const Take& take) {
  score(*split.once, rows.first(1), {});
  score(*split.rest, rows, take);
}

void Predictor::score(const Program& program, BatchPacker::Rows rows, const Take& take) {
  const int64_t most_ids = std::max(kManyIds, usual_ids(kMostRows));
  while (!rows.empty()) {
    int64_t count = 0;
    int64_t ids = 0;
    for (; count < std::min(kMostRows, std::ssize(rows)); ++count) {
      const int64_t own = shape_.ragged > 0 ? rows[count][shape_.fixed_words() - 1] : 0;
      if (count > 0 && ids + own > most_ids) break;
      ids += own;
    }
    score_batch(program, rows.first(count), ids, take);
    rows = rows.subspan(count);
  }
}

}  // namespace lockstep
