#pragma once

#include <functional>
#include <memory>
#include <string>

#include "proto/control.pb.h"
#include "server/output_folder.h"

namespace lockstep {

class Job;

// Throws InputError for a job that this coordinator must not run.
using JobCheck = std::function<void(const Job& job, const std::string& output)>;

struct AdmittedJob {
  // SUCCEEDED if the output folder holds the finished job already.
  control::JobRecord record;
  std::unique_ptr<OutputFolder> folder;
};

// Checks a submission and takes its output folder.
AdmittedJob admit(const control::Submission& submission, const JobCheck& check);

}  // namespace lockstep
