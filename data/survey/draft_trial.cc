#include "data/survey/draft_trial.h"

#include <google/protobuf/text_format.h>

#include "base/error.h"
#include "data/feed/feed.h"
#include "job/job_file.h"
#include "job/rules.h"
#include "job/schema.h"
#include "proto/job.pb.h"

namespace lockstep {

Trial try_draft(const std::string& job_text, const std::vector<std::string>& files, bool held_out,
                bool whole) {
  constexpr int64_t kBatchRows = 256;
  Job job;
  expect(google::protobuf::TextFormat::ParseFromString(job_text, &job), "a draft is a job");
  Data& drafted = *job.mutable_data();
  drafted.set_rules(kNewestRules);
  drafted.set_max_bad_rows(INT64_MAX);
  drafted.clear_validation_fraction();
  *drafted.mutable_train()->Mutable(0) = files.front();
  job = resolve_job(job, ".", {.needs_data = false});

  Trial trial;
  FeedOptions options = {
      .files = files, .schema = schema_from_job(job), .batch_size = kBatchRows, .held_batches = 1};
  if (held_out) options.schema.prepare_for_scoring();
  options.on_rejected = [&](const RejectedRow& row) {
    if (trial.first_bad_row.empty()) trial.first_bad_row = row.place + ": " + row.reason;
  };
  if (!whole) options.files.resize(1);
  RowCounts counts;
  // Its threads end before the trial is read.
  {
    Feed feed(job.data(), options);
    for (bool more = true; more; feed.commit()) more = feed.next().rows > 0 && whole;
    counts = feed.counts();
  }
  trial.rows = counts.read;
  trial.bad_rows = counts.rejected;
  return trial;
}

}  // namespace lockstep
