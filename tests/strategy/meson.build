test_sources = files(
  '../worker/graph_runner.cc',
  'hogwild_test.cc',
  'own_collectives_test.cc',
  'strategies_test.cc',
  'training.cc',
)
test_dependencies = [worker_dep]
