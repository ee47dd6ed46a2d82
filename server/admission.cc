#include "server/admission.h"

#include "core/error.h"
#include "core/token.h"
#include "core/utf8.h"
#include "proto/job.pb.h"

namespace lockstep {

AdmittedJob admit(const control::Submission& submission, const JobCheck& check) {
  Job job;
  if (!job.ParseFromString(submission.job())) throw InputError("`job` is not a lockstep.Job");
  if (!submission.output().starts_with('/') ||
      submission.output().find('\0') != std::string::npos) {
    throw InputError("`output` must be an absolute path, not '{}'", submission.output());
  }
  if (submission.ranks() < 0 || submission.ranks() > kMaxRanks) {
    throw InputError("`ranks` must be from 0 to {}, not {}", kMaxRanks, submission.ranks());
  }
  check(job, submission.output());

  AdmittedJob admitted;
  control::JobRecord& record = admitted.record;
  *record.mutable_submission() = submission;
  if (submission.nonce() == 0) record.mutable_submission()->set_nonce(random_id());
  record.set_min_ranks(job.recovery().min_ranks());
  record.set_max_ranks(job.data().has_lanes() ? job.data().lanes() : job.data().batch_size());
  record.set_max_restarts(job.recovery().max_restarts());
  record.set_stall_seconds(job.recovery().stall_seconds());
  record.set_wait_seconds(job.recovery().wait_seconds());
  control::JobStatus& status = *record.mutable_status();
  status.set_name(valid_utf8(job.name()));
  status.set_state(control::QUEUED);
  status.set_output(submission.output());

  admitted.folder = std::make_unique<OutputFolder>(submission.output());
  if (const auto report = finished_report(job, submission.output())) {
    status.set_state(control::SUCCEEDED);
    status.set_message(fmt::format("{} holds this job, and it is finished", submission.output()));
    status.set_report(*report);
  } else {
    admitted.folder->adopt(job);
  }
  return admitted;
}

}  // namespace lockstep
