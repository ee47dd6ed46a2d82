compiler_sources += files(
  'consensus.cc',
  'data_parallel.cc',
  'lookups.cc',
  'matmuls.cc',
  'rewriter.cc',
  'simplify.cc',
)
