worker_sources += files(
  'benchmark.cc',
  'synth_files.cc',
  'synthetic_rows.cc',
  'workloads.cc',
)
