test_sources = files(
  'fusion_test.cc',
  'graph_runner.cc',
  'primitives_test.cc',
  'products_test.cc',
  'safetensors_test.cc',
  'tables_test.cc',
  'trainer_test.cc',
)
test_dependencies = [worker_dep]
