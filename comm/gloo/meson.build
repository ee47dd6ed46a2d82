gloo_sources = files(
  'collectives.cc',
  'combine.cc',
  'communicator.cc',
  'mailbox.cc',
  'mesh.cc',
)
