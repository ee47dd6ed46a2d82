test_sources = files(
  'tensor_type_test.cc',
)
test_dependencies = [core_dep]
