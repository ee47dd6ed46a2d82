// One file a command.
#pragma once

#include "cli/command.h"

namespace lockstep {

// For the commands that start ranks on this host.
inline constexpr int kMaxLocalRanks = 256;

// In the order of the help.
std::vector<Command> all_commands();
// The same, without the commands and arguments that the help leaves out.
std::vector<Command> documented_commands();

// Training and the daemons.
Command run_command();
Command coordinator_command();
Command worker_command();
Command trainer_command();
Command submit_command();
Command status_command();
Command jobs_command();
Command checkpoint_command();
Command stop_command();
Command cancel_command();

// Jobs and data.
Command check_command();
Command check_cluster_command();
Command init_command();
Command synth_command();

// Models.
Command eval_command();
Command predict_command();
Command recommend_command();
Command importance_command();
Command report_command();
Command serve_command();
Command export_command();
Command merge_command();
Command ops_command();
Command plan_command();
Command bench_command();

// Help.
Command completion_command();
Command manual_command();

}  // namespace lockstep
