test_sources = files(
  'safetensors_test.cc',
  'score_statistics_test.cc',
)
test_dependencies = [worker_dep]
