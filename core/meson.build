core_lib = static_library('core',
  files(
    'batch.cc',
    'error.cc',
    'log.cc',
    'tensor_type.cc',
  ),
  include_directories: root_include,
  dependencies: [fmt_dep, spdlog_dep])
core_dep = declare_dependency(link_with: core_lib, include_directories: root_include,
  dependencies: [fmt_dep, threads_dep])
