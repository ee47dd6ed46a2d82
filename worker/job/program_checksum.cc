#include "worker/job/program_checksum.h"

#include <fmt/format.h>

#include <filesystem>

#include "compiler/import/paddle/message_file.h"
#include "compiler/import/paddle/rank_programs.h"
#include "proto/job.pb.h"
#include "worker/checksum.h"

namespace lockstep {

std::vector<std::string> checksummed_paths(const Paddle& paddle) {
  return {paddle.main_program(), paddle.startup_program(), paddle.data_feed_desc()};
}

std::string program_checksum(const Paddle& paddle) {
  Checksum all;
  for (const std::string& path : checksummed_paths(paddle)) {
    for (const std::string& file : program_files(path)) {
      // The import refuses what is no plain file or is too large, without reading it.
      std::error_code unfit;
      const uintmax_t bytes = std::filesystem::file_size(file, unfit);
      if (!unfit && bytes <= kMaxMessageFileBytes) all.add(std::to_string(file_checksum(file)));
      all.add(",");
    }
  }
  return fmt::format("{:016x}", all.value());
}

std::optional<JobProblem> find_changed_program(const Paddle& paddle) {
  const std::string& stated = paddle.program_checksum();
  if (stated.empty() || stated == program_checksum(paddle)) return std::nullopt;
  return JobProblem{
      "paddle.program_checksum",
      fmt::format("{}, its startup program or its DataFeedDesc has changed since this job began. "
                  "Export them again as they were or, to use them as they are now, pass `--set "
                  "paddle.program_checksum=`.",
                  paddle.main_program())};
}

}  // namespace lockstep
