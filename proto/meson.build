protoc = find_program('protoc')
protoc_root = '--proto_path=' + meson.project_source_root()

message_names = [
  'checkpoint',
  'cursor',
  'data',
  'host',
  'job',
  'model',
  'onnx',
  'piece',
  'strategy',
  'tensorboard',
  'torch_graph',
  'paddle_data_feed',
  'paddle_job',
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
  override_options: ['optimization=1', 'warning_level=0', 'unity=off'])
proto_dep = declare_dependency(link_with: proto_lib, sources: message_headers,
  include_directories: root_include, dependencies: protobuf_dep)

# Services and their gRPC stubs are apart, so that only their users link gRPC.
grpc_dep = dependency('grpc++', include_type: 'system')
grpc_plugin = find_program('grpc_cpp_plugin')
service_deps = {}
foreach name : ['control', 'inference']
  generated = custom_target(name + '_messages',
    input: name + '.proto',
    output: [name + '.pb.h', name + '.grpc.pb.h', name + '.pb.cc', name + '.grpc.pb.cc'],
    command: [protoc, protoc_root, '--experimental_allow_proto3_optional',
              '--cpp_out=' + meson.project_build_root(), '--grpc_out=' + meson.project_build_root(),
              '--plugin=protoc-gen-grpc=' + grpc_plugin.full_path(),
              meson.current_source_dir() / name + '.proto'])
  service_lib = static_library(name + '_proto', generated,
    include_directories: root_include,
    dependencies: [protobuf_dep, grpc_dep],
    override_options: ['optimization=1', 'warning_level=0', 'unity=off'])
  service_deps += {name: declare_dependency(link_with: service_lib,
    sources: [generated[0], generated[1]],
    include_directories: root_include, dependencies: [protobuf_dep, grpc_dep])}
endforeach
