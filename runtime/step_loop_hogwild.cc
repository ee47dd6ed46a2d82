// The step loop when several threads train at once.
#include "runtime/step_loop.h"

#include "runtime/token_capacity.h"

namespace lockstep {

void StepLoop::settle_hogwild(int steps_left, BatchSource& source, const StepHooks& hooks) {
  while (hogwild_ && hogwild_->in_flight() > steps_left) {
    const StepResult step = hogwild_->collect();
    if (read<float>(step.outputs, offsets_.committed) == 0) {
      const auto loss = read<float>(step.outputs, offsets_.loss);
      heed_refusals(step.outputs);
      while (hogwild_->in_flight() > 0) hogwild_->collect();
      report_divergence(loss);
    }
    accept(step, source, hooks);
  }
  if (hogwild_ && steps_left == 0) hogwild_->merge();
}

// With one rank the host knows each vote before the launch, and so launches nothing in vain.
Pause StepLoop::run_hogwild(BatchSource& source, const StepHooks& hooks) {
  for (;;) {
    settle_hogwild(options_.hogwild.steps_in_flight() - 1, source, hooks);
    const Batch batch = source.next();
    if (batch.rows == 0 ||
        (batch.dry_lanes > 0 && options_.compile.end_of_data == EndOfData::kFirstDone)) {
      settle_hogwild(0, source, hooks);
      return Pause::kEndOfEpoch;
    }
    held_.push_back(batch);
    if (!hogwild_ || !fits(batch, plan())) {
      settle_hogwild(0, source, hooks);
      prepare_executor(batch);
    }
    hogwild_->launch(with_votes(batch, hooks), list_values(held_.size() - 1));
    if (const std::optional<Pause> pause = pause_for(read<Votes>(batch.data, 0))) {
      settle_hogwild(0, source, hooks);
      return *pause;
    }
  }
}

}  // namespace lockstep
