worker_sources += files('checkpoint_folder.cc', 'checkpointer.cc', 'snapshot.cc')
worker_dependencies += xxhash_dep
