units = {
  'comm': ['communicator', 'cores', 'folder_exchange', 'gpu_peers', 'host_group',
    'network_check', 'same_collectives', 'stand_in'],
  'comm/backends': ['backend', 'cuda_module'],
  'comm/gloo': ['collectives', 'combine', 'communicator', 'mailbox', 'mesh'],
}
needs = [proto_dep, cpp.find_library('gloo', has_headers: 'gloo/context.h')]
arguments = ['-ftree-vectorize']

nccl_sources = files('communicator.cc', 'gpu_peers.cc', 'nccl/communicator.cc', 'nccl/module.cc',
  'nccl/rendezvous.cc')
