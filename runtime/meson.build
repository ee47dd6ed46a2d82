units = {
  'runtime': ['benchmark', 'catalogue_ranker',
    'dispatcher', 'executor', 'first_values', 'gathered_state', 'hogwild',
    'job_setup', 'predictor', 'profile', 'ranker',
    'state', 'state_files', 'state_memory', 'state_patcher',
    'step_loop', 'step_loop_diagnosis', 'step_loop_hogwild', 'tensor_matching', 'token_capacity'],
  'runtime/saving': ['changed_rows', 'piece_chain', 'snapshot', 'state_image', 'state_share'],
  'runtime/tables': ['sweep', 'table', 'table_loading', 'table_tensors', 'tables'],
}
