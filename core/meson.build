units = {
  'core': ['batch', 'batch_lists', 'collective', 'expr', 'graph', 'network', 'plan',
    'plan_printer', 'stage', 'tables', 'tensor_type', 'verifier'],
}
