compiler_sources += files(
  'arena.cc',
  'schedule.cc',
  'streams.cc',
  'waits.cc',
)
