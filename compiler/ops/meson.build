# Lowerings of Paddle's ops.
compiler_sources += files(
  'activations.cc',
  'arithmetic.cc',
  'embeddings.cc',
  'layout.cc',
  'losses.cc',
  'masks.cc',
  'matrices.cc',
  'metrics.cc',
  'norms.cc',
  'op_def.cc',
  'optimizers.cc',
  'reductions.cc',
  'scope.cc',
  'source_program.cc',
  'sources.cc',
  'updates.cc',
)
