worker_sources += files(
  'lanes.cc',
)
