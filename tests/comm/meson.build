test_sources = files(
  'backend_test.cc',
  'collectives_test.cc',
  'faults_test.cc',
)
test_dependencies = [comm_dep]
