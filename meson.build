project('lockstep', 'cpp',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=0.61',
  default_options: ['cpp_std=c++20', 'warning_level=2', 'optimization=2', 'debug=false'])

cpp = meson.get_compiler('cpp')
# Results must not depend on which multiplies and adds the compiler chooses to fuse.
add_project_arguments('-ffp-contract=off', '-fno-math-errno', '-Wno-missing-field-initializers',
  language: 'cpp')
add_project_link_arguments(cpp.get_supported_link_arguments('-fuse-ld=mold'), language: 'cpp')
if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link',
    '-fsanitize-coverage-ignorelist=../tests/fuzz/unguided.txt', language: 'cpp')
endif

root_include = include_directories('.')
threads_dep = dependency('threads')
fmt_dep = dependency('fmt', include_type: 'system')
spdlog_dep = dependency('spdlog', include_type: 'system')
xxhash_dep = dependency('libxxhash', include_type: 'system')
json_dep = dependency('nlohmann_json', include_type: 'system')
protobuf_dep = dependency('protobuf', include_type: 'system')

crypto_dep = dependency('libcrypto', version: '>=3.0', include_type: 'system')
# For code that is off the data path, where the time to compile matters more than the time to run.
control_build_options = ['optimization=0']

# core/module.cc looks here, from the program's folder.
module_dir = get_option('bindir') / '../lib/lockstep'

subdir('core')
subdir('proto')
subdir('compiler')
subdir('devices')
subdir('devices/cuda')
subdir('comm')
if cuda_found
  # Loaded at run time, from beside the program.
  shared_library('lockstep_cuda', cuda_sources, nccl_sources, dependencies: cuda_dependencies,
    install: true, install_dir: module_dir, install_rpath: cuda_root / 'lib64')
endif
subdir('worker')
subdir('server')
subdir('cli')
lockstep_program = executable('lockstep', cli_sources, dependencies: cli_dependencies,
  override_options: control_build_options, install: true)
subdir('modules')
subdir('packaging')
subdir('tests')

summary('CUDA module', cuda_found, bool_yn: true)
