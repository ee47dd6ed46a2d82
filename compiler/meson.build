units = {
  'compiler': ['autodiff', 'builder', 'builder_shapes', 'builder_tables', 'collectives',
    'sequences'],
  'compiler/lower': ['form_kernels', 'inline_stages', 'levels', 'lower', 'lower_products',
    'lower_rows', 'lower_sequences', 'lower_stages', 'lowered', 'merge_stages', 'pad_in_place',
    'recompute_stages', 'substitute'],
  'compiler/nn': ['functions', 'optimizers', 'row_array', 'row_layers'],
  'compiler/passes': ['analysis', 'buckets', 'consensus', 'entries', 'lookups', 'loss_scaling',
    'matmuls', 'probes', 'repeats', 'rewriter', 'routing', 'sharding', 'simplify', 'state_storage',
    'small_tables', 'step_limits', 'table_costs', 'table_placement', 'tables'],
  'compiler/pipeline': ['compile', 'shared_part', 'startup'],
  'compiler/schedule': ['arena', 'look_ahead', 'memory_order', 'micro_batches', 'parts', 'schedule',
    'streams', 'tasks', 'waits'],
}
