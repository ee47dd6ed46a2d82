test_sources = files(
  'plan_test.cc',
  'preset_plans.cc',
)
test_dependencies = [compiler_dep]
if cuda_found
  test_sources += files('cuda_source_test.cc')
  test_dependencies += nvrtc_dep
endif
