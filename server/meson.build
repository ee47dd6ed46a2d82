server_sources = []
server_dependencies = [core_dep, proto_dep]

server_lib = static_library('server', server_sources, dependencies: server_dependencies)
server_dep = declare_dependency(link_with: server_lib, dependencies: [core_dep, proto_dep])
