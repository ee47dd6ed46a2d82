#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "core/network.h"
#include "devices/device.h"

namespace lockstep {

class Job;

struct BenchmarkResult {
  // The median round's, and the fastest and slowest.
  double step_us = 0;
  double fastest_us = 0;
  double slowest_us = 0;
  // From the start of compiling to the first step's result.
  double first_step_s = 0;
  // A step of the first round, in which every key is new once.
  double first_round_us = 0;
  // Means of the first and the last round.
  double first_loss = 0;
  double loss = 0;
  // Of the first batch.
  int64_t ids = 0;
  int64_t distinct_ids = 0;
  // By this rank, in a step.
  int64_t sent_bytes = 0;
  // That a CPU computes with.
  int threads = 0;
  // The launches' times, if the job asks for a profile.
  std::string profile;
};

struct BenchmarkOptions {
  int rounds = 1;
  // Tables grow, and have 64-bit keys.
  bool growing = false;
  // A workload whose ids the job's slots get, each in its own range of one shared table. By default
  // each slot draws from its whole table.
  std::string ids_of;
  std::filesystem::path profile_folder;
  // As SyntheticRows takes them.
  std::span<const int> bag_sizes;
  // With more than one rank, the device is rank 0, and a stand-in takes the others' place.
  Network network;
  bool is_network_free = false;
};

// Trains a job on one rank, through the step loop that runs take. Synthetic batches (256, or 32 on
// a CPU, and at least one for each rank) wait in host memory, and a round trains each once. One
// round is not timed.
BenchmarkResult run_benchmark(Job job, Device& device, const BenchmarkOptions& settings);

}  // namespace lockstep
