test_sources = files(
  'job_test.cc',
)
test_dependencies = [worker_dep]
