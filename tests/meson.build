subdir('support')

# Each area lists its test_sources and test_dependencies, and becomes build/tests/<area>_test.
foreach area : ['core', 'compiler', 'paddle', 'devices', 'comm', 'feed', 'worker',
                'strategy', 'training', 'server']
  test_sources = []
  test_dependencies = []
  subdir(area)
  if test_sources.length() > 0
    test(area,
      executable(area + '_test', test_sources,
        dependencies: [test_support_dep] + test_dependencies,
        override_options: test_build_options),
      timeout: 600)
  endif
endforeach

subdir('fuzz')
