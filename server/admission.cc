#include "server/admission.h"

#include "core/control_limits.h"
#include "core/error.h"
#include "core/token.h"
#include "proto/job.pb.h"
#include "server/request_limits.h"
#include "server/saved_job.h"

namespace lockstep {

AdmittedJob admit(const control::Submission& submission, const JobCheck& check) {
  check_limits(submission);
  Job job;
  if (!job.ParseFromString(submission.job())) throw InputError("`job` is not a lockstep.Job");
  if (job.name().size() > kMaxNameBytes) {
    throw InputError("the job's `name` has {} bytes, and the limit is {}; shorten it",
                     job.name().size(), kMaxNameBytes);
  }
  check(job, submission.output());

  AdmittedJob admitted;
  control::JobRecord& record = admitted.record;
  *record.mutable_submission() = submission;
  record.set_group_base(random_id());
  record.set_min_ranks(job.recovery().min_ranks());
  record.set_max_ranks(job.data().has_lanes() ? job.data().lanes() : job.data().batch_size());
  record.set_max_restarts(job.recovery().max_restarts());
  record.set_stall_seconds(job.recovery().stall_seconds());
  record.set_wait_seconds(job.recovery().wait_seconds());
  control::JobStatus& status = *record.mutable_status();
  status.set_name(shortened(job.name(), kMaxNameBytes));
  status.set_state(control::QUEUED);
  status.set_output(submission.output());

  admitted.folder = std::make_unique<OutputFolder>(submission.output());
  if (const auto report = finished_report(job, submission.output())) {
    status.set_state(control::SUCCEEDED);
    const std::string stale = staleness(job, submission.output());
    status.set_message(
        shortened(fmt::format("{} holds this job, and it is finished{}{}", submission.output(),
                              stale.empty() ? "" : ". But ", stale),
                  kMaxMessageBytes));
    if (report->size() <= kMaxReportBytes) status.set_report(*report);
    record.mutable_submission()->clear_job();
  } else {
    save_job(job, submission.output());
  }
  return admitted;
}

}  // namespace lockstep
