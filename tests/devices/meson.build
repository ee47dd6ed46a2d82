test_sources = files(
)
test_dependencies = [comm_dep]
