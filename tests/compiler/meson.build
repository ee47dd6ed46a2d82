test_sources = files(
  'plan_test.cc',
  'preset_plans.cc',
)
test_dependencies = [compiler_dep]
if cuda_found
  test_sources += files('../worker/graph_runner.cc', '../worker/random_program.cc', 'cuda_source_test.cc')
  test_dependencies += [nvrtc_dep, worker_dep]
endif
