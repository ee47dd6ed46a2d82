test_sources = files(
  'graph_runner.cc',
  'limits_test.cc',
  'primitives_test.cc',
  'products_test.cc',
  'random_program.cc',
  'random_programs_test.cc',
  'safetensors_test.cc',
  'tables_test.cc',
  'trainer_test.cc',
)
# Unlike the tests, it is optimised.
reference_lib = static_library('reference', 'reference.cc', dependencies: core_dep)
test_dependencies = [worker_dep, cuda_source_dep, declare_dependency(link_with: reference_lib)]
