# Writing a kernel's source needs no CUDA, so this part is built and tested everywhere.
prelude = custom_target('prelude',
  input: ['../../math/scalar.h', 'prelude.cuh', 'tensor_cores.cuh'],
  output: 'prelude.cc',
  capture: true,
  command: ['sh', '-c', '''echo '#include "devices/cuda/kernels/source.h"'
    echo 'const char* const lockstep::cuda::kPrelude = R"cuda('; cat "$@"; echo ')cuda";' ''',
            'embed', '@INPUT@'])

cuda_source_lib = static_library('cuda_source', prelude,
  files(
    'loops_source.cc',
    'rows_source.cc',
    'slice_product.cc',
    'source_writer.cc',
    'stage_writer.cc',
  ),
  dependencies: core_dep)
cuda_source_dep = declare_dependency(link_with: cuda_source_lib, dependencies: core_dep)
