units = {
  'devices/cpu': ['device'],
  'devices/cpu/kernels': ['attention', 'candidates', 'chunks', 'evaluator', 'loops', 'matmul',
    'packed_matrix', 'product', 'ranking', 'segments',
    'rows', 'simd',
    'stage_runner', 'tables', 'update_rows'],
  'devices/cpu/streams': ['stream', 'timeline', 'workers'],
}

# Lets loops with comparisons be vectorised; nothing reads floating-point exception flags.
arguments = ['-fno-trapping-math']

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
    cpp_args: arguments + flags + ['-fopenmp-simd', '-DLOCKSTEP_SIMD=' + name],
    override_options: ['optimization=3'],
    include_directories: root_include)
endforeach

needs = [declare_dependency(link_with: simd_libs)]
