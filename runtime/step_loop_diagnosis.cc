// What the step loop does when values stop being finite, or exact.
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "runtime/step_loop.h"

namespace lockstep {

std::string StepLoop::agreed_finding(const Plan& plan, const std::byte* outputs) {
  const PlanOutput& readings = plan.output(kProbesOutput);
  std::string own = probes_.explain({reinterpret_cast<const float*>(outputs + readings.offset),
                                     static_cast<size_t>(readings.type.elements())});
  // Otherwise the readings already cover all ranks.
  if (!plan.for_one_rank) return own;
  const std::vector<std::string> findings = group_.gather(own);
  for (size_t rank = 0; rank < findings.size(); ++rank) {
    if (!findings[rank].empty()) return fmt::format("on rank {}, {}", rank, findings[rank]);
  }
  return {};
}

std::string StepLoop::diagnose() {
  executor_.reset();
  hogwild_.reset();
  ExecutorOptions options;
  options.capture = false;
  options.step_timeout = options_.executor.step_timeout;
  Executor executor(compile_probed_step(program_, options_.compile, false, probes_),
                    group_.device(), group_.communicator(), state_.memory(), options);
  // The vote to plan again keeps the step from committing, whatever it finds.
  const Batch& batch = held_.front();
  const Votes votes{.rows = batch.rows, .replan = 1};
  std::memcpy(batch.data, &votes, sizeof votes);
  executor.upload({batch.data, batch.data + executor.plan().batch_layout.bytes(batch.ragged_ids)},
                  list_values(0));
  executor.launch();
  std::string finding = agreed_finding(executor.plan(), executor.collect().outputs);
  executor.clear_latch();
  return finding;
}

void StepLoop::heed_refusals(const std::byte* outputs) const {
  for (const PlanOutput& refusal : offsets_.refusals) {
    if (read<float>(outputs, refusal.offset) == 0) continue;
    throw InputError("in {} {}, {}", options_.mode == Mode::kTrain ? "step" : "batch", steps_ + 1,
                     refusal.name.substr(kRefusalPrefix.size()));
  }
}

void StepLoop::report_divergence(float loss) {
  expect(!std::isfinite(loss), "a step did not commit, for no reason");
  std::string finding;
  try {
    finding = diagnose();
  } catch (const Error& error) {
    log_warning("cannot find which tensor is not finite: {}", error.what());
  }
  throw RecurringError(
      "the loss is {} after {} steps: training diverged{}{}. Lower the learning rate, or scale "
      "large dense values with `transform: LOG1P`",
      loss, steps_, finding.empty() ? "" : "; ", finding);
}

}  // namespace lockstep
