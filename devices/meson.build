# Lets loops with comparisons be vectorised; nothing reads floating-point exception flags.
kernel_args = ['-fno-trapping-math']

instruction_sets = {'portable': []}
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {
    'avx2': ['-mavx2', '-mfma', '-mbmi'],
    'avx512': ['-mavx512f', '-mavx512dq', '-mavx512vl', '-mfma', '-mbmi',
      '-mprefer-vector-width=512'],
  }
endif
simd_libs = []
foreach name, flags : instruction_sets
  simd_libs += static_library('simd_' + name,
    files(
      'cpu/kernels/simd/arrays.cc',
      'cpu/kernels/simd/moves.cc',
      'cpu/kernels/simd/products.cc',
    ),
    cpp_args: kernel_args + flags + ['-fopenmp-simd', '-DLOCKSTEP_SIMD=' + name],
    override_options: ['optimization=3'],
    include_directories: root_include)
endforeach

devices_sources = files(
  'cpu/device.cc',
  'cpu/kernels/chunks.cc',
  'cpu/kernels/compile.cc',
  'cpu/kernels/evaluator.cc',
  'cpu/kernels/loops.cc',
  'cpu/kernels/matmul.cc',
  'cpu/kernels/product.cc',
  'cpu/kernels/rows.cc',
  'cpu/kernels/simd.cc',
  'cpu/kernels/stage_runner.cc',
  'cpu/kernels/tables.cc',
  'cpu/kernels/update_rows.cc',
  'cpu/stream.cc',
  'cpu/timeline.cc',
  'cpu/workers.cc',
  'cpu/workers_count.cc',
)

devices_lib = static_library('devices', devices_sources,
  cpp_args: kernel_args,
  override_options: ['optimization=3'],
  link_with: simd_libs,
  dependencies: core_dep)
devices_dep = declare_dependency(link_with: devices_lib, dependencies: [core_dep])
