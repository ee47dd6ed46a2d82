devices_sources = files(
  'cpu/device.cc',
  'cpu/kernels/compile.cc',
  'cpu/kernels/loops.cc',
  'cpu/kernels/matmul.cc',
  'cpu/kernels/rows.cc',
  'cpu/kernels/vector_ops.cc',
  'cpu/stream.cc',
  'cpu/timeline.cc',
)
devices_dependencies = [core_dep, dependency('openblas', include_type: 'system')]

devices_lib = static_library('devices', devices_sources,
  # Lets loops with comparisons be vectorised; nothing reads floating-point exception flags.
  cpp_args: '-fno-trapping-math',
  override_options: ['optimization=3'],
  dependencies: devices_dependencies)
devices_dep = declare_dependency(link_with: devices_lib, dependencies: [core_dep])
