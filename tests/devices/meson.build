test_sources = files(
  'cpu_stream_test.cc',
  'stream_test.cc',
)
test_dependencies = [comm_dep]
