compiler_sources += files(
  'job_optimizer.cc',
  'job_schema.cc',
  'layers.cc',
  'models/layer_list.cc',
  'models/preset_logits.cc',
  'models/rate_schedule.cc',
  'presets.cc',
)
