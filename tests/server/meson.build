test_sources = files(
)
test_dependencies = [server_dep]
