worker_sources += files(
  'score_statistics.cc',
)
