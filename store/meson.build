units = {
  'store': ['data_profile', 'merge', 'model_delta', 'patched_model', 'report',
    'row_streams', 'safetensors', 'safetensors_header', 'stored_format', 'tensor_file', 'versions'],
  'store/checkpoints': ['checkpoint_folder', 'manifest', 'merge_checkpoint', 'output_store',
    'piece', 'piece_sink', 'piece_writer', 'recorded_files', 'saved_state', 'store_claim'],
}
needs = [proto_dep, dependency('absl_flat_hash_set', include_type: 'system')]
