compiler_sources = files(
  'autodiff.cc',
  'builder.cc',
  'builder_shapes.cc',
  'builder_tables.cc',
  'compile.cc',
  'import/job_optimizer.cc',
  'import/job_schema.cc',
  'import/layers.cc',
  'import/presets.cc',
  'lower/form_kernels.cc',
  'lower/inline_stages.cc',
  'lower/levels.cc',
  'lower/lower.cc',
  'lower/merge_stages.cc',
  'ops/optimizers.cc',
  'passes/consensus.cc',
  'passes/data_parallel.cc',
  'passes/lookups.cc',
  'passes/matmuls.cc',
  'passes/rewriter.cc',
  'passes/simplify.cc',
  'schedule/arena.cc',
  'schedule/schedule.cc',
  'schedule/streams.cc',
  'schedule/waits.cc',
)
compiler_dependencies = [core_dep, proto_dep]
subdir('ops')
subdir('import/paddle')

compiler_lib = static_library('compiler', compiler_sources, dependencies: compiler_dependencies)
compiler_dep = declare_dependency(link_with: compiler_lib, dependencies: [core_dep, proto_dep])
