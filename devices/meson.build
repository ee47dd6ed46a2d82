devices_sources = files(
  'cpu/device.cc',
  'cpu/kernels/compile.cc',
  'cpu/stream.cc',
  'cpu/timeline.cc',
)
devices_dependencies = [core_dep]

devices_lib = static_library('devices', devices_sources, dependencies: devices_dependencies)
devices_dep = declare_dependency(link_with: devices_lib, dependencies: [core_dep])
