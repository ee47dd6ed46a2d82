# Apache Arrow's C++ library comes from a pyarrow wheel: that of the `parquet_python` option.
parquet_found = false
parquet_python = get_option('wheel') ? python.full_path() : get_option('parquet_python')
if parquet_python != ''
  arrow = run_command(parquet_python, '-c', '''
import glob, importlib.metadata, pyarrow
folder = pyarrow.get_library_dirs()[0]
print(pyarrow.get_include(), folder, sep=chr(10))
for name in ('parquet', 'arrow', 'arrow_s3'):
    print(min(glob.glob(glob.escape(folder) + '/lib' + name + '.so.*'), key=len))
for name in ('LICENSE.txt', 'NOTICE.txt'):
    print(next(f.locate() for f in importlib.metadata.files('pyarrow') if f.name == name))
''', check: true).stdout().strip().split('\n')
  arrow_libraries = [arrow[2], arrow[3], arrow[4]]
  module_licenses = [arrow[5], arrow[6]]
  parquet_module = shared_library('lockstep_parquet', 'parquet/cell_text.cc',
    'parquet/object_store.cc', 'parquet/parquet_module.cc', 'parquet/parquet_writer.cc',
    include_directories: root_include,
    cpp_args: ['-isystem', arrow[0], '-DLOCKSTEP_VERSION="@0@"'.format(meson.project_version())],
    link_args: [arrow_libraries, '-Wl,--disable-new-dtags'],
    build_rpath: arrow[1],
    install: true, install_dir: module_dir, install_rpath: '$ORIGIN',
    gnu_symbol_visibility: 'hidden')
  # The wheel may be gone by the time that the installed module is used.
  install_data(arrow_libraries, install_dir: module_dir)
  install_data(module_licenses, install_dir: get_option('datadir') / 'doc/lockstep/licenses/arrow')
  modules += [parquet_module, arrow_libraries]
  parquet_found = true
endif
summary('Parquet module', parquet_found, bool_yn: true)
