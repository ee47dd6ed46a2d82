worker_sources = files(
  'checksum.cc',
  'evaluation.cc',
  'executor.cc',
  'job_setup.cc',
  'model_file.cc',
  'rank.cc',
  'report.cc',
  'same_program.cc',
  'state.cc',
  'trainer.cc',
  'training_run.cc',
)
worker_dependencies = [compiler_dep, comm_dep]
worker_sources += files('metrics/score_statistics.cc', 'safetensors.cc')
worker_dependencies += json_dep
subdir('checkpoint')
subdir('feed')
subdir('job')
subdir('observers')
subdir('survey')
subdir('workloads')

worker_lib = static_library('worker', worker_sources, dependencies: worker_dependencies)
worker_dep = declare_dependency(link_with: worker_lib, dependencies: [compiler_dep, comm_dep])

subdir('control')
