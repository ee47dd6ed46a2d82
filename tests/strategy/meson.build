test_sources = files()
test_dependencies = [worker_dep]
