#include "base/address_space.h"
#include "base/json.h"
#include "cli/commands.h"
#include "cli/job_arguments.h"
#include "comm/backends/backend.h"
#include "core/plan_printer.h"
#include "proto/job.pb.h"
#include "runtime/job_setup.h"

namespace lockstep {
namespace {

// What an 80 GB GPU has free.
constexpr int64_t kAssumedGpuBytes = int64_t{78} << 30;

struct PlanArguments {
  JobArguments job;
  int64_t ranks = 1;
  int64_t rank = 0;
  std::string device = "auto";
  bool dot = false;
  bool memory = false;
};

std::string memory_json(const Plan& plan) {
  const MemoryUse use = memory_use(plan);
  const int64_t state = use.parameters + use.other_state + use.managed_tables;
  const int64_t batches =
      Executor::slots_for(plan) * (plan.batch_space_bytes() + plan.output_bytes);
  return json_line({{"state_bytes", state},
                    {"offloaded_bytes", use.offloaded},
                    {"arena_bytes", plan.arena_bytes},
                    {"peak_bytes", state + plan.arena_bytes + batches}}) +
         '\n';
}

ExitStatus print_plan(const PlanArguments& options) {
  if (options.rank >= options.ranks) {
    throw InputError("--rank {} is not below --ranks {}; ranks count from 0", options.rank,
                     options.ranks);
  }
  const Job job = options.job.load(/*needs_data=*/false);
  const DeviceRequest request = parse_device_request(options.device);
  const DeviceKind device = request.kind ? *request.kind : choose_device(request).kind;
  const JobSetup setup(job,
                       {device, static_cast<int>(options.rank), static_cast<int>(options.ranks)});
  CompileOptions compile = setup.step_loop_options(Mode::kTrain).compile;
  // A run sizes this from its first batch.
  compile.ragged_id_capacity =
      kAssumedIdsInBag * compile.row_capacity * setup.program().schema().ragged_slots();
  for (const SparseField& field : setup.program().schema().sparse) {
    compile.ragged_id_capacity +=
        compile.row_capacity * (field.max_length + field.targets) * field.words();
  }
  const int64_t host_bytes = share_for_tables(free_host_bytes());
  if (!job.strategy().has_table_host_bytes()) compile.tables.host_bytes = host_bytes;
  if (!job.strategy().has_table_device_bytes()) {
    compile.tables.device_bytes =
        device == DeviceKind::kCpu ? host_bytes : share_for_tables(kAssumedGpuBytes);
  }
  const Plan plan = compile_step(setup.program(), Mode::kTrain, compile);
  const auto print = options.dot ? to_dot : to_text;
  fmt::print("{}", options.memory ? memory_json(plan) : print(plan));
  return ExitStatus::kDone;
}

}  // namespace

Command plan_command() {
  auto options = std::make_shared<PlanArguments>();
  return {"plan", "Print one rank's compiled step and its memory",
          options->job.with({
              {.name = "--ranks",
               .value = &options->ranks,
               .help = "Ranks in the job",
               .placeholder = "N",
               .minimum = 1,
               .maximum = 1 << 16},
              {.name = "--rank",
               .value = &options->rank,
               .help = "The rank to print",
               .placeholder = "R",
               .minimum = 0},
              {.name = "--device",
               .value = &options->device,
               .help = "What to compile for: auto, cpu or cuda. No GPU is needed",
               .placeholder = "D"},
              {.name = "--dot", .value = &options->dot, .help = "Prints a Graphviz graph"},
              {.name = "--memory",
               .value = &options->memory,
               .help = "Prints only the bytes that the rank needs, as JSON"},
          }),
          [options] { return print_plan(*options); }};
}

}  // namespace lockstep
