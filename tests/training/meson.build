test_sources = files(
  'score_statistics_test.cc',
)
test_dependencies = [worker_dep]
