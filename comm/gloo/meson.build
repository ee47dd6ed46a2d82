gloo_sources = files(
  'collectives.cc',
  'combine.cc',
  'communicator.cc',
  'cores.cc',
  'mesh.cc',
)
