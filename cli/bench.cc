#include <algorithm>
#include <cmath>
#include <cstdio>
#include <filesystem>

#include "base/json.h"
#include "base/message.h"
#include "base/scan.h"
#include "cli/commands.h"
#include "comm/backends/backend.h"
#include "data/load_job.h"
#include "data/synthetic/workloads.h"
#include "proto/job.pb.h"
#include "runtime/benchmark.h"

namespace lockstep {
namespace {

struct BenchArguments {
  std::vector<std::string> cases;
  std::vector<std::string> settings;
  std::string device = "auto";
  int64_t rounds = 7;
  int64_t ranks = 1;
  int64_t ranks_per_host = kUsualRanksPerHost;
  bool growing = false;
  std::string ids_of;
  std::string profile;
};

struct Case {
  std::string workload;
  Job job;
};

// BATCH is one rank's rows, and a job's batch is those of all ranks.
Case parse_case(const std::string& text, DeviceKind device, const BenchArguments& options) {
  const size_t colon = text.rfind(':');
  const auto rows = parse_whole_text<int64_t>(text.substr(colon + 1));
  if (colon == kNowhere || !rows) {
    throw InputError("{} is not WORKLOAD:BATCH or JOB:BATCH; write, for example, deepfm:512",
                     quote(text));
  }
  const int64_t batch = std::clamp<int64_t>(*rows, INT32_MIN, INT32_MAX) * options.ranks;
  const std::string workload = text.substr(0, colon);
  std::vector<std::string> settings = options.settings;
  if (workload.find_first_of("./") != std::string::npos) {
    settings.push_back(fmt::format("data.batch_size={}", batch));
    return {workload, load_job(workload, {.set = settings, .needs_data = false})};
  }
  return {workload,
          resolve_job(workload_job(workload, batch, device), std::filesystem::current_path(),
                      {.set = settings, .needs_data = false})};
}

std::string precision_name(const Job& job, DeviceKind device) {
  const Strategy::Precision precision = job.strategy().precision();
  if (precision == Strategy::TF32 || !job.strategy().has_precision()) {
    return device == DeviceKind::kCuda ? "TF32" : "FP32";
  }
  return Strategy::Precision_Name(precision);
}

void time_case(const Case& timed, Device& device, const BenchArguments& options) {
  const auto& [workload, job] = timed;
  const int64_t batch = job.data().batch_size() / options.ranks;
  BenchmarkOptions settings{.rounds = static_cast<int>(options.rounds),
                            .growing = options.growing,
                            .ids_of = options.ids_of,
                            .bag_sizes = workload_bag_sizes(workload),
                            .network = {device.kind(), static_cast<int>(options.ranks),
                                        static_cast<int>(options.ranks_per_host)}};
  if (!options.profile.empty()) {
    std::string name = workload;
    std::ranges::replace(name, '/', '_');
    settings.profile_folder =
        std::filesystem::path(options.profile) / fmt::format("{}-{}", name, batch);
  }
  const BenchmarkResult result = run_benchmark(job, device, settings);
  fmt::print(stderr, "{}", result.profile);
  Json line{{"workload", workload},
            {"batch", batch},
            {"step_us", with_decimals(result.step_us, 1)},
            {"fastest_us", with_decimals(result.fastest_us, 1)},
            {"slowest_us", with_decimals(result.slowest_us, 1)},
            {"samples_per_s", std::llround(static_cast<double>(batch) * 1e6 / result.step_us)},
            {"precision", precision_name(job, device.kind())},
            {"first_loss", with_decimals(result.first_loss, 4)},
            {"loss", with_decimals(result.loss, 4)},
            {"ids", result.ids},
            {"distinct_ids", result.distinct_ids},
            {"first_step_s", with_decimals(result.first_step_s, 2)},
            {"first_round_us", with_decimals(result.first_round_us, 1)},
            {"threads", result.threads},
            {"device", device.description()}};
  if (options.ranks > 1) {
    settings.is_network_free = true;
    settings.profile_folder.clear();
    line["ranks"] = options.ranks;
    line["modelled"] = true;
    line["compute_us"] = with_decimals(run_benchmark(job, device, settings).step_us, 1);
    line["sent_bytes"] = result.sent_bytes;
  }
  fmt::print("{}\n", json_line(line));
  (void)std::fflush(stdout);
}

ExitStatus bench(BenchArguments options) {
  if (options.cases.empty()) options.cases = {"deepfm:512", "deepfm:8192"};
  if (!options.profile.empty()) options.settings.emplace_back("debug.profile=true");
  const DeviceId id = choose_device(parse_device_request(options.device));
  std::vector<Case> cases;
  cases.reserve(options.cases.size());
  for (const std::string& text : options.cases) cases.push_back(parse_case(text, id.kind, options));
  const std::unique_ptr<Device> device = open_device(id);
  for (const Case& each : cases) time_case(each, *device, options);
  return ExitStatus::kDone;
}

}  // namespace

Command bench_command() {
  auto options = std::make_shared<BenchArguments>();
  return {
      "bench",
      "Time the training step, and print one JSON line per case",
      {
          {.name = "CASE",
           .value = &options->cases,
           .help = "WORKLOAD:BATCH, with deepfm, dlrm, slotdnn, dcnv2, mmoe, din, sasrec, hstu, "
                   "twotower or the path of a job file, which gets synthetic rows. Default: "
                   "deepfm:512 deepfm:8192"},
          {.name = "--device",
           .value = &options->device,
           .help = "Where to compute: auto, cpu, cuda or cuda:N",
           .placeholder = "D"},
          {.name = "--rounds",
           .value = &options->rounds,
           .help = "Timed passes over the batches",
           .placeholder = "N",
           .minimum = 1,
           .maximum = 100000},
          {.name = "--ranks",
           .value = &options->ranks,
           .help = "Times one rank of so many, against a modelled network. BATCH is its rows",
           .placeholder = "N",
           .minimum = 1,
           .maximum = 1024},
          {.name = "--ranks-per-host",
           .value = &options->ranks_per_host,
           .help = "Of the modelled network",
           .placeholder = "N",
           .minimum = 1,
           .maximum = 1024},
          {.name = "--profile",
           .value = &options->profile,
           .help = "Times each launch, which slows the step, and writes tables and traces here",
           .placeholder = "DIR"},
          {.name = "--growing",
           .value = &options->growing,
           .help = "Uses tables that grow, with 64-bit keys"},
          {.name = "--ids-of",
           .value = &options->ids_of,
           .help =
               "Gives a Paddle job this workload's ids, each slot in its own range of the table",
           .placeholder = "WORKLOAD"},
          {.name = "--set",
           .value = &options->settings,
           .help = "Sets a field of every case's job; can be repeated",
           .placeholder = "FIELD=VALUE"},
      },
      [options] { return bench(*options); }};
}

}  // namespace lockstep
