worker_sources += files(
  'sweep.cc',
  'table.cc',
  'table_options.cc',
  'table_tensors.cc',
  'tables.cc',
)
