worker_sources += files(
  'check.cc',
  'column_summary.cc',
  'draft_inputs.cc',
  'draft_job.cc',
  'draft_text.cc',
  'read_speed.cc',
  'sample.cc',
  'sample_columns.cc',
  'sample_slots.cc',
  'sampled_column.cc',
)
