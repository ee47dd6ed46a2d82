#include <filesystem>
#include <memory>

#include "cli/commands.h"
#include "cli/connection.h"
#include "cli/job_arguments.h"
#include "cli/job_display.h"
#include "cli/submission.h"
#include "core/log.h"
#include "core/suggest.h"
#include "core/token.h"
#include "core/utf8.h"
#include "proto/job.pb.h"
#include "server/admission.h"

namespace lockstep {
namespace {

struct Options {
  JobArguments job;
  ConnectArguments connect;
  std::string output;
  int64_t ranks = 0;
  bool wait = false;
};

ExitStatus submit(const Options& options) {
  Connection connection(options.connect);
  const control::Submission submission =
      make_submission(options.job.load(), options.output, options.ranks);
  JobDisplay display(submission.output());
  const control::JobStatus job =
      connection.client().submit(submission, after(std::chrono::seconds(60)));
  if (!options.wait) {
    if (!job.message().empty()) log_info("{}", job.message());
    fmt::print("{}\n", job.id());
    return ExitStatus::kDone;
  }
  log_info("submitted job {}; it goes on if this command is interrupted", job.id());
  return display.conclude(connection.follow(job.id(), std::chrono::milliseconds(100),
                                            [&](const control::ClusterStatus& status) {
                                              display.show(status);
                                              return false;
                                            }));
}

}  // namespace

control::Submission make_submission(const Job& job, const std::string& output, int64_t ranks) {
  std::error_code error;
  std::string path = std::filesystem::weakly_canonical(std::filesystem::absolute(output), error);
  if (error) throw InputError("cannot use --output {}: {}", output, error.message());
  if (path.size() > 1 && path.ends_with('/')) path.pop_back();
  if (valid_utf8(path) != path) {
    throw InputError("--output {} is not UTF-8; choose another folder", quote(path, path.size()));
  }
  control::Submission submission;
  submission.set_job(job.SerializeAsString());
  submission.set_output(path);
  submission.set_ranks(static_cast<int>(ranks));
  submission.set_nonce(random_id());
  return submission;
}

Command submit_command() {
  auto options = std::make_shared<Options>();
  return {"submit", "Queue a job with a coordinator, and print its number",
          options->job.with(options->connect.with({
              {"--output", &options->output, "The folder for its results", "OUT", true},
              {.name = "--ranks",
               .value = &options->ranks,
               .help = "Default: the workers that are free when it starts",
               .placeholder = "N",
               .minimum = 1,
               .maximum = kMaxRanks},
              {"--wait", &options->wait, "Shows its progress, and prints its report instead"},
          })),
          [options] { return submit(*options); }};
}

}  // namespace lockstep
