compiler_sources += files(
  'analysis.cc',
  'consensus.cc',
  'data_parallel.cc',
  'lookups.cc',
  'matmuls.cc',
  'probes.cc',
  'rewriter.cc',
  'simplify.cc',
)
