test_sources = files(
  'launcher_test.cc',
  'limits_test.cc',
  'metrics_log_test.cc',
  'scheduler_test.cc',
  'service_test.cc',
)
test_dependencies = [server_dep, worker_control_dep]
