compiler_sources += files(
  'form_kernels.cc',
  'inline_stages.cc',
  'levels.cc',
  'lower.cc',
  'lower_rows.cc',
  'merge_stages.cc',
  'pad_in_place.cc',
)
