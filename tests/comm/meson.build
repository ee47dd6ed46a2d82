test_sources = files(
  'backend_test.cc',
  'collectives_test.cc',
  'faults_test.cc',
)
test_dependencies = [
  comm_dep,
  declare_dependency(compile_args: '-DLOCKSTEP_CUDA_BUILT=@0@'.format(cuda_found)),
]
