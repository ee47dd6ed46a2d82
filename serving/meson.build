units = {
  'serving/requests': ['http_bodies', 'request', 'request_reader'],
  'serving/live': ['batcher', 'follower', 'loaded_model', 'model_service', 'serve_metrics'],
  'serving/api': ['connection_threads', 'grpc_api', 'http_api'],
  'serving/export': ['description', 'export', 'onnx_writer', 'paddle_writer', 'saved_model',
    'served_builder', 'served_tokens',
    'translate'],
}
generated = custom_target('example_client',
  input: 'export/client.py',
  output: 'example_client.cc',
  capture: true,
  command: ['sh', '-c', '''echo 'namespace lockstep { extern const char* const kExampleClient; }'
    printf %s 'const char* const lockstep::kExampleClient = R"python('; cat "$1"; echo ')python";' ''',
            'embed', '@INPUT@'])
needs = [service_deps['inference']]
