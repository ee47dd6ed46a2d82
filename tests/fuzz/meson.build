# Each folder adds NAME: [sources] to fuzz_targets, which becomes build/tests/fuzz/NAME_fuzzer.
fuzz_targets = {}
subdir('text')
subdir('stored')

# A program looks for the module beside itself.
beside = not parquet_found ? [] : custom_target(input: parquet_module, output: '@PLAINNAME@',
  command: ['cp', '@INPUT@', '@OUTPUT@'])

if get_option('fuzz')
  fuzz_main_dep = declare_dependency(link_args: '-fsanitize=fuzzer')
else
  fuzz_main_dep = declare_dependency(link_with: static_library('replay', 'replay.cc',
    dependencies: libraries['base'], override_options: test_build_options))
endif
foreach name, sources : fuzz_targets
  executable(name + '_fuzzer', sources,
    link_depends: name == 'parquet' ? beside : [],
    dependencies: [fuzz_main_dep, everything],
    override_options: get_option('fuzz') ? [] : test_build_options)
endforeach
