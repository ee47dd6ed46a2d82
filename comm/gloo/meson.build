gloo_sources = files(
  'collectives.cc',
  'combine.cc',
  'communicator.cc',
  'cores.cc',
  'mailbox.cc',
  'mesh.cc',
)
