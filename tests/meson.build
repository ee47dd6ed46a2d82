# Each area becomes build/tests/<area>_test.
areas = {
  'base': ['control_groups_test', 'launch_test', 'message_test', 'retention_test'],
  'core': ['network_test', 'tensor_type_test', 'visit_test'],
  'compiler': ['job_plans_test', 'order_test', 'plan_test', 'preset_plans', 'scaling_test'],
  'devices': ['cpu_loops_test', 'cpu_products_test', 'cpu_stream_test', 'cpu_workers_test',
    'kernel_cache_test', 'stream_test'],
  'job': ['folders_test', 'forms_test', 'job_test', '../data/fixture'],
  'store': ['manifest_test', 'model_delta_test', 'safetensors_test'],
  'comm': ['backend_test', 'cluster_test', 'collectives_test', 'cpu_mesh_test', 'faults_test'],
  'frontends': ['files_test', 'import_test', 'seeds_test', '../fuzz/stored/program_case'],
  'data': ['cache_test', 'csv_test', 'dialects_test', 'fields_test', 'filter_test', 'identity_test',
    'lanes_test', 'limits_test', 'many_ranks_test', 'random_input_test',
    'slots_test', 'transforms_test',
    'unpacking_test', 'workloads_test', 'fixture'],
  'server': ['limits_test', 'scheduler_test', 'service_test'],
  'runtime': ['attention_test', 'hogwild_test', 'large_batches_test', 'limits_test', 'own_collectives_test', 'padding_test',
    'primitives_test', 'products_test', 'random_programs_test', 'ranker_test',
    'saving_test', 'scaling_test', 'step_loop_test',
    'strategies_test', 'tables_test', 'training', '../compiler/preset_plans'],
  'worker': ['arrivals_test', 'guard_test', 'ledger_test', 'metrics_log_test',
    'task_statistics_test'],
}

subdir('support')
# Unlike the tests, the reference evaluator is optimised.
graph_tools_dep = declare_dependency(link_with: [
  static_library('graph_tools', 'runtime/graph_runner.cc', 'runtime/random_program.cc',
    dependencies: [test_support_dep, libraries['runtime']], override_options: test_build_options),
  static_library('reference', 'runtime/reference.cc', 'runtime/reference_attention.cc',
    dependencies: libraries['core']),
])
everything = [libraries['worker'], libraries['serving'], libraries['server']]
# Those that also run under ThreadSanitizer link no more than they need, so that less is built there.
linked = {
  'devices': [cuda_source_dep],
  'comm': [],
  'data': [libraries['data']],
  'runtime': [libraries['runtime'], cuda_source_dep, graph_tools_dep],
}
if cuda_found
  areas += {'compiler': areas['compiler'] + ['cuda_source_test']}
  linked += {'compiler': [libraries['runtime'], nvrtc_dep, graph_tools_dep]}
endif

foreach area, names : areas
  sources = []
  foreach name : names
    sources += area / name + '.cc'
  endforeach
  program = executable(area + '_test', sources,
    cpp_args: area == 'comm' ? ['-DLOCKSTEP_CUDA_BUILT=@0@'.format(cuda_found)] : [],
    dependencies: [test_support_dep, linked.get(area, everything)],
    override_options: test_build_options)
  test(area, program, timeout: 600)
endforeach

subdir('fuzz')
