#include "runtime/step_loop.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "comm/same_collectives.h"
#include "compiler/passes/passes.h"
#include "runtime/tables/tables.h"
#include "runtime/token_capacity.h"

namespace lockstep {
namespace {

constexpr int kStepsAhead = 2;
static_assert(kStepsAhead + 1 < kMaxHeldBatches);

// Makes everything past the live rows NaN, or an id that no table has.
void poison_tail(const Batch& batch, const BatchLayout& layout, const BatchSchema& schema) {
  const auto poison = [&](int64_t begin, int64_t live_values, int64_t end) {
    std::fill(batch.data + begin + live_values * 4, batch.data + end, std::byte{0xFF});
  };
  poison(layout.dense, batch.rows * schema.dense_columns(), layout.ids);
  poison(layout.ids, batch.rows * schema.id_columns(), layout.offsets);
  poison(layout.offsets, batch.rows * schema.ragged_slots() + 1, layout.ragged_ids);
}

}  // namespace

std::optional<Pause> pause_for(const Votes& votes) {
  if (votes.stop > 0) return Pause::kStop;
  if (votes.checkpoint > 0) return Pause::kCheckpoint;
  if (votes.snapshot > 0) return Pause::kSnapshot;
  if (votes.evaluation > 0) return Pause::kEvaluation;
  return votes.metrics > 0 ? std::optional(Pause::kMetrics) : std::nullopt;
}

StepLoop::StepLoop(const Program& program, StepLoopOptions options, State& state)
    : program_(program),
      options_(std::move(options)),
      group_(state.group().device(), state.group().communicator(), options_.executor.step_timeout),
      state_(state),
      steps_(options_.first_step) {
  if (options_.finds_hosts) options_.compile.hosts = group_.hosts();
  if (!options_.compile.hosts.empty() && !has_hierarchy(options_.compile) &&
      options_.compile.rank == 0) {
    log_warning(
        "hierarchical_allreduce has no effect: it needs several hosts, with the same number of "
        "ranks, above 1, on each");
  }
  // These plans only declare what is needed, so their sequences need no room.
  const auto sketch = [&] {
    CompileOptions first = options_.compile;
    for (int slot = 0; slot < program.schema().ragged_slots(); ++slot)
      first.lists.tokens[slot] = first.row_capacity;
    return compile_step(program, options_.mode, first);
  };
  if (group_.size() > 1 && !state.tables().knows_memory()) {
    // Links take device memory, so they open before the tables are given what is left.
    const Plan links = sketch();
    require_same_collectives(links, group_);
    group_.communicator()->compile_collectives(links);
  }
  state.tables().advise(options_.compile.tables);
  const Plan plan = sketch();
  lists_ = plan.lists;
  state.tables().declare(plan, options_.compile);
  if (options_.hogwild.threads > 1 && !state.tables().empty()) {
    log_warning(
        "thread_num has no effect: Hogwild needs fixed tables that are whole on the device");
    options_.hogwild.threads = 1;
  }
  state.declare(plan.states, options_.compile);
  state.aliases() = program.aliases();
  if (plan.for_one_rank) state.let_ranks_differ();
  if (options_.executor.profile) profile_ = std::make_unique<Profile>(group_.device());
  for (const std::string& name : options_.hogwild.totals) {
    if (state.memory().contains(name)) continue;
    log_warning("stat_var_names has {}, but the step keeps no such variable", quote(name));
  }
}

void StepLoop::prepare_executor(const Batch& batch) {
  executor_.reset();
  hogwild_.reset();
  int64_t& capacity = options_.compile.ragged_id_capacity;
  const int64_t most = group_.most(batch.ragged_ids);
  // Sorting costs by the capacity, so there is little to spare unless batches are seen to vary.
  const bool varies = capacity > 0 || !lists_.empty();
  if (most > capacity) capacity = most + most / (varies ? 4 : 32) + 256;
  const std::map<int, int64_t> before = options_.compile.lists.tokens;
  fit_token_capacities(batch, lists_, {program_.schema(), options_.compile.row_capacity}, group_,
                       options_.mode == Mode::kTrain ? &state_.memory() : nullptr,
                       options_.compile.lists);
  tokens_have_grown_ |= !before.empty() && before != options_.compile.lists.tokens;

  state_.tables().advise(options_.compile.tables);
  Plan plan = options_.executor.op_by_op && options_.mode == Mode::kTrain
                  ? compile_probed_step(program_, options_.compile, true, probes_)
                  : compile_step(program_, options_.mode, options_.compile);
  require_same_collectives(plan, group_);
  state_.tables().declare(plan, options_.compile);
  offsets_ = {};
  offsets_.votes = plan.output(kVotesOutput).offset;
  offsets_.committed = plan.output(kCommittedOutput).offset;
  if (options_.mode == Mode::kTrain) offsets_.loss = plan.output(kLossOutput).offset;
  for (const PlanOutput& output : plan.outputs) {
    if (output.name == kSkippedOutput) offsets_.skipped = output.offset;
    if (output.name == kTableTroubleOutput) offsets_.table_trouble = output.offset;
    if (output.name.starts_with(kRefusalPrefix)) offsets_.refusals.push_back(output);
  }
  if (options_.hogwild.threads > 1) {
    hogwild_ = std::make_unique<Hogwild>(plan, group_.device(), state_.memory(), options_.hogwild,
                                         options_.executor);
    return;
  }
  executor_ = std::make_unique<Executor>(std::move(plan), group_.device(), group_.communicator(),
                                         state_.memory(), options_.executor);
}

void StepLoop::resize(const Draws& draws) {
  ListSizes& sizes = options_.compile.lists;
  if (sizes.drawn == draws.count && sizes.catalogue == draws.items) return;
  sizes.drawn = draws.count;
  sizes.catalogue = draws.items;
  executor_.reset();
  hogwild_.reset();
}

ListValues StepLoop::list_values(size_t place) {
  if (options_.draw)
    options_.draw(steps_ + static_cast<int64_t>(place), options_.compile.lists.drawn, drawn_);
  return {drawn_, held_[place].lane_rows};
}

std::span<const std::byte> StepLoop::with_votes(const Batch& batch, const StepHooks& hooks) {
  // A batch with too many ids is never cut: it runs as an empty one that asks for more room.
  const bool fits = lockstep::fits(batch, plan());
  Votes votes{.rows = fits ? batch.rows : 0, .dry_lanes = batch.dry_lanes, .replan = fits ? 0 : 1};
  if (hooks.vote) hooks.vote(votes);
  std::memcpy(batch.data, &votes, sizeof votes);
  if (options_.executor.poison) poison_tail(batch, plan().batch_layout, program_.schema());
  return {batch.data, batch.data + plan().batch_layout.bytes(fits ? batch.ragged_ids : 0)};
}

void StepLoop::accept(const StepResult& step, BatchSource& source, const StepHooks& hooks) {
  heed_refusals(step.outputs);
  const float loss = offsets_.loss < 0 ? 0 : read<float>(step.outputs, offsets_.loss);
  if (offsets_.skipped >= 0 && read<float>(step.outputs, offsets_.skipped) != 0) {
    if (options_.compile.rank == 0) {
      log_info("step {} changed no weights, since its gradients overflowed", steps_ + 1);
    }
  } else if (options_.executor.op_by_op && options_.mode == Mode::kTrain) {
    const std::string finding = agreed_finding(plan(), step.outputs);
    if (!finding.empty()) throw RecurringError("in step {}, {}", steps_ + 1, finding);
  }
  if (profile_) profile_->add(plan(), *step.timer, step.thread);
  if (hooks.observe) {
    hooks.observe(
        {plan(), step.outputs, held_.front(), read<Votes>(step.outputs, offsets_.votes), loss});
  }
  held_.pop_front();
  source.commit();
  ++steps_;
}

void StepLoop::drain() {
  while (executor_->in_flight() > 0) executor_->collect();
  executor_->withdraw_uploads();
  executor_->clear_latch();
}

std::optional<Pause> StepLoop::settle_oldest(BatchSource& source, const StepHooks& hooks) {
  const StepResult step = executor_->collect();
  const std::byte* outputs = step.outputs;
  const auto votes = read<Votes>(outputs, offsets_.votes);
  const float loss = offsets_.loss < 0 ? 0 : read<float>(outputs, offsets_.loss);
  if (read<float>(outputs, offsets_.committed) != 0) {
    const std::optional<Pause> pause = pause_for(votes);
    if (!pause) executor_->launch();
    accept(step, source, hooks);
    if (pause) drain();
    return pause;
  }
  drain();
  if (votes.replan > 0) {
    prepare_executor(held_.front());
    return std::nullopt;
  }
  const bool cut_short =
      options_.compile.end_of_data == EndOfData::kFirstDone && votes.dry_lanes > 0;
  if (votes.rows > 0 && !cut_short) {
    if (offsets_.table_trouble < 0 || read<float>(outputs, offsets_.table_trouble) == 0) {
      heed_refusals(outputs);
      report_divergence(loss);
    }
    return care_for_tables();
  }
  held_.clear();
  return Pause::kEndOfEpoch;
}

std::optional<Pause> StepLoop::care_for_tables() {
  std::optional<int64_t> step;
  if (options_.mode == Mode::kTrain) {
    state_.memory().copy(&step.emplace(), state_.memory().data(kStepState), sizeof *step);
  }
  const Tables::Care care = state_.tables().care_for(plan(), step);
  table_failure_ = care.failure;
  if (!table_failure_.empty()) return Pause::kTableFull;
  if (care.replans) prepare_executor(held_.front());
  return std::nullopt;
}

void StepLoop::upload_next(BatchSource& source, const StepHooks& hooks) {
  while (!executor_->can_launch()) {
    const int place = executor_->uploaded();
    if (std::ssize(held_) == place) held_.push_back(source.next());
    executor_->upload(with_votes(held_[place], hooks), list_values(place));
  }
}

Pause StepLoop::run_in_turn(BatchSource& source, const StepHooks& hooks) {
  if (!executor_)
    prepare_executor(held_.empty() ? held_.emplace_back(source.next()) : held_.front());
  for (;;) {
    upload_next(source, hooks);
    if (executor_->in_flight() < kStepsAhead) {
      executor_->launch();
    } else if (const std::optional<Pause> pause = settle_oldest(source, hooks)) {
      return *pause;
    }
  }
}

Pause StepLoop::run(BatchSource& source, const StepHooks& hooks) {
  const Pause pause =
      options_.hogwild.threads > 1 ? run_hogwild(source, hooks) : run_in_turn(source, hooks);
  // Each evaluation then goes through the same capacities as the first after a restart would.
  if (options_.mode != Mode::kTrain && pause == Pause::kEndOfEpoch &&
      std::exchange(tokens_have_grown_, false)) {
    executor_.reset();
    options_.compile.lists.tokens.clear();
  }
  if (profile_ && !options_.profile_folder.empty()) {
    profile_->write(options_.profile_folder, options_.compile.rank);
  }
  return pause;
}

}  // namespace lockstep
