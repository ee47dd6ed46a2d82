worker_sources += files(
  'dumps.cc',
  'fetches.cc',
  'observer.cc',
  'output_text.cc',
)
worker_dependencies += xxhash_dep
