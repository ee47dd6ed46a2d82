subdir('gloo')
comm_lib = static_library('comm',
  files(
    'backend.cc',
    'communicator.cc',
    'cores.cc',
    'cuda_module.cc',
    'folder_exchange.cc',
    'host_collectives.cc',
    'same_collectives.cc',
  ),
  gloo_sources,
  cpp_args: ['-ftree-vectorize'],
  dependencies: [
    devices_dep,
    cpp.find_library('gloo', has_headers: 'gloo/context.h'),
    cpp.find_library('dl'),
  ])
comm_dep = declare_dependency(link_with: comm_lib, dependencies: [devices_dep])

nccl_sources = files('nccl/communicator.cc', 'nccl/module.cc', 'nccl/rendezvous.cc')
