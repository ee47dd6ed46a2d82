units = {
  'job': ['calendar', 'defaults', 'filter_scripts', 'folder_columns', 'frozen', 'globs', 'job_file',
    'job_source', 'live_changes', 'moved_paths', 'paths', 'problems', 'program_files', 'rules',
    'schema',
    'sequences', 'set_field', 'statistics', 'table_logs', 'text_errors', 'torch_graph', 'trainer_settings',
    'validate', 'validate_data', 'validate_model', 'validate_partitions', 'warm_start', 'watched'],
  'job/messages': ['message_file', 'message_size'],
}
needs = [proto_dep]
