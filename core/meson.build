core_lib = static_library('core',
  files(
    'batch.cc',
    'current_error.cc',
    'error.cc',
    'expr.cc',
    'file.cc',
    'graph.cc',
    'log.cc',
    'suggest.cc',
    'tensor_type.cc',
  ),
  configure_file(input: 'version.cc.in', output: 'version.cc',
    configuration: {'version': meson.project_version()}),
  include_directories: root_include,
  dependencies: [fmt_dep, spdlog_dep])
core_dep = declare_dependency(link_with: core_lib, include_directories: root_include,
  dependencies: [fmt_dep, threads_dep])
