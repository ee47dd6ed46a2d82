# Apache Arrow's C++ library comes from a pyarrow wheel: that of the `parquet_python` option.
parquet_found = false
if get_option('parquet_python') != ''
  arrow = run_command(get_option('parquet_python'), '-c', '''
import glob, pyarrow
folder = pyarrow.get_library_dirs()[0]
print(pyarrow.get_include(), folder, sep=chr(10))
for name in ('parquet', 'arrow'):
    print(min(glob.glob(glob.escape(folder) + '/lib' + name + '.so.*'), key=len))
''', check: true).stdout().strip().split('\n')
  # Loaded at run time, from beside the program or from this folder.
  shared_library('lockstep_parquet', 'parquet/parquet_module.cc',
    include_directories: root_include,
    cpp_args: ['-isystem', arrow[0], '-DLOCKSTEP_VERSION="@0@"'.format(meson.project_version())],
    link_args: [arrow[2], arrow[3], '-Wl,--disable-new-dtags'],
    build_rpath: arrow[1],
    gnu_symbol_visibility: 'hidden')
  parquet_found = true
endif
summary('Parquet module', parquet_found, bool_yn: true)
