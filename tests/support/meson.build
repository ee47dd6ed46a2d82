catch2_dep = dependency('catch2', include_type: 'system')
# Unoptimised tests compile several times faster, and the code under test is optimised anyway.
test_build_options = ['optimization=0']

test_support_lib = static_library('test_support',
  files(
    'files.cc',
    'main.cc',
    'tally.cc',
  ),
  dependencies: [catch2_dep, core_dep],
  override_options: test_build_options)
test_support_dep = declare_dependency(link_with: test_support_lib,
  dependencies: [catch2_dep, core_dep])
