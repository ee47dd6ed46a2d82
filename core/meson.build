units = {
  'core': ['batch', 'batch_lists', 'collective', 'expr', 'graph', 'plan', 'plan_printer', 'stage', 'tables',
    'tensor_type', 'verifier'],
}
