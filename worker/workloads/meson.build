worker_sources += files(
  'synth_files.cc',
  'synthetic_rows.cc',
  'workloads.cc',
)
