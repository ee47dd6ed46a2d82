// The benchmark workloads, as jobs.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/target.h"

namespace lockstep {

class Job;

std::vector<std::string> workload_names();

// The ids of each sparse field in a row, if `name` is a workload that fixes them.
std::span<const int> workload_bag_sizes(const std::string& name);

// A job with every default filled, and no files. On CUDA it has the workload's precision.
// An unknown name or an impossible batch size throws InputError.
Job workload_job(const std::string& name, int64_t batch_size, DeviceKind device = DeviceKind::kCpu);

}  // namespace lockstep
