# The top-level file makes the program from these, so that it lands at the top of the build folder.
cli_sources = files(
  'command.cc',
  'commands.cc',
  'job_arguments.cc',
  'main.cc',
  'parser.cc',
  'version.cc',
  # Training and the daemons.
  'checkpoint.cc',
  'connection.cc',
  'coordinator.cc',
  'daemon.cc',
  'job_display.cc',
  'local_daemons.cc',
  'log_tail.cc',
  'run.cc',
  'run_lock.cc',
  'status.cc',
  'stop.cc',
  'submit.cc',
  'worker.cc',

  # Jobs and data.
  'check.cc',
  'init.cc',
  'synth.cc',

  # Models.
  'bench.cc',
  'eval.cc',
  'export.cc',
  'merge.cc',
  'model_arguments.cc',
  'ops.cc',
  'plan.cc',
  'predict.cc',
  'scoring_ranks.cc',

  # Help.
  'completion.cc',
  'manual.cc',
)
cli_dependencies = [worker_control_dep, server_dep, json_dep, crypto_dep,
  compression_dependencies, dependency('sqlite3', include_type: 'system'),
  dependency('libsystemd', include_type: 'system'),
  dependency('CLI11', include_type: 'system')]
