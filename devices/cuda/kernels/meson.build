# Writing a kernel's source needs no CUDA, so this part is built and tested everywhere.
embedded = []
foreach name, inputs : {
  'kPrelude': ['../../math/scalar.h', 'prelude.cuh', 'tensor_cores.cuh'],
  'kUpdateRowsText': ['runs.h', 'update_rows.cuh'],
  'kIndexText': ['../../math/index.h'],
  'kRankText': ['../../../core/rank_work.h'],
  'kSweepText': ['sweep.cuh'],
  'kSweepByWarpsText': ['sweep_by_warps.cuh'],
  'kSweepByGroupsText': ['sweep_by_groups.cuh'],
  'kAttentionText': ['../../../core/gap_bucket.h', 'attention.cuh'],
  'kCandidatesText': ['candidates.cuh'],
  'kProductText': ['product.cuh'],
  'kCopiedProductText': ['product_copied.cuh'],
  'kTransposedProductText': ['product_transposed.cuh'],
}
  embedded += custom_target(name,
    input: inputs,
    output: name + '.cc',
    capture: true,
    command: ['sh', '-c', '''echo '#include "devices/cuda/kernels/embedded.h"'
      echo "const char* const lockstep::cuda::$0 =" 'R"cuda('; cat "$@"; echo ')cuda";' ''',
              name, '@INPUT@'])
endforeach

cuda_source_lib = static_library('cuda_source', embedded,
  files(
    'attention_source.cc',
    'entries_source.cc',
    'gate_source.cc',
    'kernel_cache.cc',
    'loops_source.cc',
    'product_source.cc',
    'segments_source.cc',
    'slice_product.cc',
    'source_writer.cc',
    'stage_writer.cc',
    'update_source.cc',
  ),
  dependencies: libraries['core'])
cuda_source_dep = declare_dependency(link_with: cuda_source_lib, dependencies: libraries['core'])
