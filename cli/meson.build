# The top-level file makes the program from these, so that it lands at the top of the build folder.
cli_sources = files(
  'job_arguments.cc',
  'main.cc',
  'parser.cc',
  # Training and the daemons.

  # Jobs and data.
  'synth.cc',

  # Models.
)
cli_dependencies = [worker_dep, server_dep, json_dep, dependency('CLI11', include_type: 'system')]
