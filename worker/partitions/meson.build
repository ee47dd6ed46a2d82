worker_sources += files(
  'calendar.cc',
  'ledger.cc',
  'merge.cc',
  'model_delta.cc',
  'partition_folder.cc',
  'partition_loop.cc',
  'publisher.cc',
  'row_streams.cc',
  'validate_partitions.cc',
  'versions.cc',
)
