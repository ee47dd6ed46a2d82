test_sources = files(
  'cpu_loops_test.cc',
  'cpu_mesh_test.cc',
  'cpu_products_test.cc',
  'cpu_stream_test.cc',
  'cpu_workers_test.cc',
  'kernel_cache_test.cc',
  'stream_test.cc',
)
test_dependencies = [comm_dep, cuda_source_dep]
