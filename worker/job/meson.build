worker_sources += files(
  'defaults.cc',
  'job_file.cc',
  'job_source.cc',
  'paths.cc',
  'problems.cc',
  'set_field.cc',
  'text_errors.cc',
  'validate.cc',
  'validate_data.cc',
  'validate_model.cc',
  'validate_strategy.cc',
  'validate_tables.cc',
)
