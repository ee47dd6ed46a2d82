project('lockstep', 'cpp',
  version: '0.2.0',
  license: 'Apache-2.0',
  meson_version: '>=0.61',
  default_options: ['cpp_std=c++20', 'warning_level=2', 'optimization=2', 'debug=false',
    # Each library compiles as one file, so the headers that its sources share are read once.
    'unity=on', 'unity_size=100'])

cpp = meson.get_compiler('cpp')
# Results must not depend on which multiplies and adds the compiler chooses to fuse.
add_project_arguments('-ffp-contract=off', '-fno-math-errno', '-Wno-missing-field-initializers',
  '-ffile-prefix-map=' + meson.project_build_root() + '/../=', language: 'cpp')
# GCC takes the sources of a unity build for headers.
add_project_arguments(cpp.get_supported_arguments('-Wno-subobject-linkage'), language: 'cpp')
add_project_link_arguments(cpp.get_supported_link_arguments('-fuse-ld=mold'), language: 'cpp')
if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link',
    '-fsanitize-coverage-ignorelist=../tests/fuzz/unguided.txt', language: 'cpp')
endif

root_include = include_directories('.')
threads_dep = dependency('threads')
fmt_dep = dependency('fmt', include_type: 'system')
xxhash_dep = dependency('libxxhash', include_type: 'system')
json_dep = dependency('nlohmann_json', include_type: 'system')
protobuf_dep = dependency('protobuf', include_type: 'system')
crypto_dep = dependency('libcrypto', version: '>=3.0', include_type: 'system')

# base/module.cc looks here, from the program's folder.
module_dir = get_option('bindir') / '../lib/lockstep'

# What each folder is built on. scripts/includes.py enforces the same order.
layers = {
  'base': [],
  'core': ['base'],
  'compiler': ['core'],
  'devices': ['core'],
  'job': ['core'],
  'store': ['core'],
  'rpc': ['core'],
  'comm': ['devices'],
  'frontends': ['compiler', 'job'],
  'data': ['devices', 'job', 'store'],
  'server': ['job', 'store', 'rpc'],
  'runtime': ['comm', 'frontends', 'data'],
  'worker': ['runtime', 'rpc', 'server'],
  'serving': ['runtime', 'server'],
  'cli': ['worker', 'serving', 'server'],
}
# Off the data path, the time to compile matters more than the time to run.
optimization = {'cli': '0', 'rpc': '0', 'server': '0', 'worker/supervisor': '0',
  'serving/api': '1',
  'devices/cpu': '3', 'devices/cpu/kernels': '3', 'devices/cpu/streams': '3'}

subdir('proto')
# A folder's meson.build lists its sources by subfolder in `units`. It may also set `needs` (other
# projects' libraries), `generated` (more sources) and `arguments` (for the compiler).
libraries = {}
optimized_parts = []
foreach folder, below : layers
  needs = []
  generated = []
  arguments = []
  subdir(folder)
  foreach other : below
    needs += libraries[other]
  endforeach
  parts = []
  foreach unit, names : units
    sources = parts.length() == 0 ? [generated] : []
    foreach name : names
      sources += unit / name + '.cc'
    endforeach
    options = unit in optimization ? ['optimization=' + optimization[unit]] : []
    part = static_library(unit.underscorify(), sources, cpp_args: arguments,
      include_directories: root_include, dependencies: needs, override_options: options)
    parts += part
    if optimization.get(unit, '2').version_compare('>=2')
      optimized_parts += part
    endif
  endforeach
  libraries += {folder: declare_dependency(link_with: parts, include_directories: root_include,
    dependencies: needs)}
endforeach
# The linker keeps the first copy of each inline function for all callers, so optimized code leads.
lockstep_program = executable('lockstep', link_whole: optimized_parts + parts, dependencies: needs,
  install: true)

python = get_option('wheel') ? import('python').find_installation(pure: false) : disabler()
# Loaded at run time, from beside the program.
modules = []
subdir('devices/cuda')
if cuda_found
  modules += shared_library('lockstep_cuda', cuda_sources, nccl_sources, dependencies: cuda_dependencies,
    install: true, install_dir: module_dir, install_rpath: cuda_root / 'lib64')
endif
subdir('modules')
subdir('packaging')
subdir(get_option('wheel') ? 'python' : 'tests')

summary('CUDA module', cuda_found, bool_yn: true)
