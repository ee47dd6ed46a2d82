compiler_sources += files(
  'form_kernels.cc',
  'inline_stages.cc',
  'levels.cc',
  'lower.cc',
  'merge_stages.cc',
)
