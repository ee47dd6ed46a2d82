worker_sources += files(
  'check.cc',
  'column_summary.cc',
  'draft_job.cc',
  'statistics.cc',
  'read_speed.cc',
  'sample.cc',
)
