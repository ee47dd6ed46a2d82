worker_sources += files(
  'checkpoint_folder.cc',
  'checkpointer.cc',
  'manifest.cc',
  'snapshot.cc',
)
