compiler_sources = []
compiler_dependencies = [core_dep, proto_dep]

compiler_lib = static_library('compiler', compiler_sources, dependencies: compiler_dependencies)
compiler_dep = declare_dependency(link_with: compiler_lib, dependencies: [core_dep, proto_dep])
