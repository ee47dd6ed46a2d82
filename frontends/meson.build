units = {
  'frontends': ['import'],
  'frontends/layers': ['encoders', 'layer_list', 'layer_output', 'layer_results', 'layers',
    'preset_logits', 'presets', 'retrieval',
    'watched_outputs'],
  'frontends/optimizer': ['job_optimizer', 'rate_schedule'],
  'frontends/paddle': ['backward', 'data_parallel', 'dataflow', 'fleet', 'import', 'lookup_tables',
    'mixed_precision', 'model', 'op_table', 'parameter_folder', 'parameter_server', 'program_file',
    'rank_programs', 'rings', 'saved_values', 'scores', 'shared_variables', 'slots', 'step',
    'step_outputs', 'stored_variables', 'tensor_file', 'training_mode'],
  'frontends/paddle/ops': ['activations', 'arithmetic', 'collectives', 'embeddings',
    'exact_integers', 'layout', 'loss_scaling', 'losses', 'masks', 'matrices', 'metrics', 'norms',
    'op_def', 'reductions', 'scope', 'scope_integers', 'source_program', 'sources', 'updates'],
}
