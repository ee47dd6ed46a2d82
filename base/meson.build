units = {
  'base': ['address', 'address_space', 'checksum', 'control_groups', 'cores', 'error', 'file',
    'fingerprint', 'host_limits', 'json', 'json_walk', 'launch', 'log', 'message', 'module',
    'objects', 'output_folder', 'parallel', 'process', 'retention', 'scan', 'signals', 'storage', 'suggest',
    'task_pool', 'token', 'utf8'],
  'base/text': ['byte_source', 'decoder', 'encoding', 'other_formats'],
}
generated = configure_file(input: 'version.cc.in', output: 'version.cc',
  configuration: {'version': meson.project_version()})
needs = [fmt_dep, threads_dep, xxhash_dep, json_dep, crypto_dep, cpp.find_library('dl'),
  dependency('spdlog', include_type: 'system'), dependency('libutf8proc', include_type: 'system')]
