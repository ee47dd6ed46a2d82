protoc = find_program('protoc')
protoc_root = '--proto_path=' + meson.project_source_root()

message_names = [
  'cursor',
  'job',
  'paddle_data_feed',
  'paddle_program',
  'paddle_trainer',
]

message_sources = []
message_headers = []
foreach name : message_names
  generated = custom_target(name + '_messages',
    input: name + '.proto',
    output: [name + '.pb.cc', name + '.pb.h'],
    command: [protoc, protoc_root, '--cpp_out=' + meson.project_build_root(),
              meson.current_source_dir() / name + '.proto'])
  message_sources += generated
  message_headers += generated[1]
endforeach

proto_lib = static_library('proto', message_sources,
  include_directories: root_include,
  dependencies: protobuf_dep,
  override_options: ['optimization=1', 'warning_level=0'])
proto_dep = declare_dependency(link_with: proto_lib, sources: message_headers,
  include_directories: root_include, dependencies: protobuf_dep)
