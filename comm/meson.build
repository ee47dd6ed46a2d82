comm_sources = []
comm_dependencies = [devices_dep]

comm_lib = static_library('comm', comm_sources, dependencies: comm_dependencies)
comm_dep = declare_dependency(link_with: comm_lib, dependencies: [devices_dep])
