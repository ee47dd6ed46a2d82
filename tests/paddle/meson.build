test_sources = files(
  'files_test.cc',
  'import_test.cc',
)
test_dependencies = [compiler_dep]
