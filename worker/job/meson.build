worker_sources += files(
  'defaults.cc',
  'job_file.cc',
  'job_source.cc',
  'paths.cc',
  'set_field.cc',
  'text_errors.cc',
  'validate.cc',
)
