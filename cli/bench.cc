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
  bool growing = false;
  std::string ids_of;
  std::string profile;
};

struct Case {
  std::string workload;
  Job job;
};

Case parse_case(const std::string& text, DeviceKind device, std::vector<std::string> settings) {
  const size_t colon = text.rfind(':');
  const auto batch = parse_whole_text<int64_t>(text.substr(colon + 1));
  if (colon == kNowhere || !batch) {
    throw InputError("{} is not WORKLOAD:BATCH or JOB:BATCH; write, for example, deepfm:512",
                     quote(text));
  }
  const std::string workload = text.substr(0, colon);
  if (workload.find_first_of("./") != std::string::npos) {
    settings.push_back(fmt::format("data.batch_size={}", *batch));
    return {workload, load_job(workload, {.set = settings, .needs_data = false})};
  }
  return {workload,
          resolve_job(workload_job(workload, *batch, device), std::filesystem::current_path(),
                      {.set = settings, .needs_data = false})};
}

std::string precision_name(const Job& job, DeviceKind device) {
  const Strategy::Precision precision = job.strategy().precision();
  if (precision == Strategy::TF32 || !job.strategy().has_precision()) {
    return device == DeviceKind::kCuda ? "TF32" : "FP32";
  }
  return Strategy::Precision_Name(precision);
}

ExitStatus bench(BenchArguments options) {
  if (options.cases.empty()) options.cases = {"deepfm:512", "deepfm:8192"};
  if (!options.profile.empty()) options.settings.emplace_back("debug.profile=true");
  const DeviceId id = choose_device(parse_device_request(options.device));
  std::vector<Case> cases;
  cases.reserve(options.cases.size());
  for (const std::string& text : options.cases) {
    cases.push_back(parse_case(text, id.kind, options.settings));
  }
  const std::unique_ptr<Device> device = open_device(id);
  for (const auto& [workload, job] : cases) {
    const int batch = job.data().batch_size();
    std::filesystem::path folder = options.profile;
    if (!folder.empty()) {
      std::string name = workload;
      std::ranges::replace(name, '/', '_');
      folder /= fmt::format("{}-{}", name, batch);
    }
    const BenchmarkResult result =
        run_benchmark(job, *device,
                      {static_cast<int>(options.rounds), options.growing, options.ids_of, folder,
                       workload_bag_sizes(workload)});
    fmt::print(stderr, "{}", result.profile);
    fmt::print("{}\n", json_line({{"workload", workload},
                                  {"batch", batch},
                                  {"step_us", with_decimals(result.step_us, 1)},
                                  {"fastest_us", with_decimals(result.fastest_us, 1)},
                                  {"slowest_us", with_decimals(result.slowest_us, 1)},
                                  {"samples_per_s", std::llround(batch * 1e6 / result.step_us)},
                                  {"precision", precision_name(job, id.kind)},
                                  {"first_loss", with_decimals(result.first_loss, 4)},
                                  {"loss", with_decimals(result.loss, 4)},
                                  {"ids", result.ids},
                                  {"distinct_ids", result.distinct_ids},
                                  {"first_step_s", with_decimals(result.first_step_s, 2)},
                                  {"first_round_us", with_decimals(result.first_round_us, 1)},
                                  {"threads", result.threads},
                                  {"device", device->description()}}));
    (void)std::fflush(stdout);
  }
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
