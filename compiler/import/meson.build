compiler_sources += files(
  'job_optimizer.cc',
  'job_schema.cc',
  'layers.cc',
  'presets.cc',
)
