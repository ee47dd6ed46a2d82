test_sources = files(
  '../fuzz/stored/program_case.cc',
  'files_test.cc',
  'import_test.cc',
  'seeds_test.cc',
)
test_dependencies = [worker_dep]
