// The rules of a job's output folder: whose it is, and who may write to it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/file.h"

namespace lockstep {

class Job;
namespace control {
class JobStatus;
}

// The report, if `folder` holds this job and it is finished. Throws InputError if the folder holds
// another job's results. Writes nothing.
std::optional<std::string> finished_report(const Job& job, const std::string& folder);

// Creates the folder. Throws InputError if that is not possible.
void make_folder(const std::string& folder);

std::string staging_folder(const std::string& folder, uint64_t group);

// Holds a folder for one job.
class OutputFolder {
 public:
  // Throws InputError if another job holds it.
  explicit OutputFolder(std::string path);

  // Saves the job, in place of one that it continues or that left nothing.
  void adopt(const Job& job);
  // Makes this generation's staging folder, and removes all others. Group 0 has none.
  void admit_only(uint64_t group);
  // The report of a job that stopped or failed; a finished one writes its own.
  void report_unfinished(const control::JobStatus& job);

 private:
  std::string path_;
  Descriptor lock_;
};

}  // namespace lockstep
