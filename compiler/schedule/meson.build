compiler_sources += files(
  'arena.cc',
  'memory_order.cc',
  'micro_batches.cc',
  'parts.cc',
  'schedule.cc',
  'streams.cc',
  'tasks.cc',
  'waits.cc',
)
