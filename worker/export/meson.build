example_client = custom_target('example_client',
  input: 'client.py',
  output: 'example_client.cc',
  capture: true,
  command: ['sh', '-c', '''echo '#include "worker/export/description.h"'
    printf %s 'const char* const lockstep::kExampleClient = R"python('; cat "$1"; echo ')python";' ''',
            'embed', '@INPUT@'])

worker_sources += example_client
worker_sources += files(
  'description.cc',
  'export.cc',
  'onnx_writer.cc',
  'paddle_writer.cc',
  'saved_model.cc',
  'served_builder.cc',
  'translate.cc',
)
