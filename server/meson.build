units = {
  'server': ['admission', 'certificate', 'coordinator', 'http_listener', 'http_page',
    'job_identity', 'job_store', 'membership', 'metrics_exporter', 'output_claim', 'peer_addresses',
    'rendezvous', 'request_limits', 'saved_job', 'scheduler', 'scheduler_views', 'server', 'service',
    'straggler', 'worker_choice'],
}
needs = [dependency('sqlite3', include_type: 'system'), cpp.find_library('grpc++_reflection'),
  cpp.find_library('prometheus-cpp-core'), dependency('cpp-httplib', include_type: 'system')]
