units = {
  'cli': ['bench', 'check', 'check_cluster', 'checkpoint',
    'command', 'commands', 'completion', 'connection',
    'coordinator', 'daemon', 'eval', 'export', 'importance', 'init', 'job_arguments', 'job_display',
    'launcher', 'local_daemons', 'log_tail', 'main', 'manual', 'merge', 'model_arguments', 'ops',
    'parser', 'plan', 'predict', 'recommend',
    'report', 'run', 'run_lock', 'scoring_ranks', 'serve',
    'standard_input', 'status', 'stop', 'submit', 'synth', 'version', 'worker'],
}
needs = [dependency('libsystemd', include_type: 'system'), dependency('CLI11', include_type: 'system')]
