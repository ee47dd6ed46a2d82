test_sources = files(
)
test_dependencies = [compiler_dep]
