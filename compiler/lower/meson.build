compiler_sources += files(
  'form_kernels.cc',
  'inline_stages.cc',
  'levels.cc',
  'lower.cc',
  'lower_products.cc',
  'lower_rows.cc',
  'lower_stages.cc',
  'lowered.cc',
  'merge_stages.cc',
  'pad_in_place.cc',
)
