#include "cli/commands.h"

namespace lockstep {

std::vector<Command> all_commands() {
  return {
      // Training and the daemons.
      run_command(),
      coordinator_command(),
      worker_command(),
      trainer_command(),
      submit_command(),
      status_command(),
      jobs_command(),
      checkpoint_command(),
      stop_command(),
      cancel_command(),
      check_cluster_command(),

      // Jobs and data.
      init_command(),
      check_command(),
      synth_command(),

      // Models.
      eval_command(),
      predict_command(),
      recommend_command(),
      importance_command(),
      report_command(),
      serve_command(),
      export_command(),
      merge_command(),
      ops_command(),
      plan_command(),
      bench_command(),

      // Help.
      completion_command(),
      manual_command(),
  };
}

std::vector<Command> documented_commands() {
  std::vector<Command> commands = all_commands();
  std::erase_if(commands, [](const Command& command) { return command.summary.empty(); });
  for (Command& command : commands) {
    std::erase_if(command.arguments,
                  [](const Argument& argument) { return argument.help.empty(); });
  }
  return commands;
}

}  // namespace lockstep
