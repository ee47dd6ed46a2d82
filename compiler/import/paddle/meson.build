compiler_sources += files(
  '../../ops/source_program.cc',
  'descs.cc',
  'message_file.cc',
  'program_file.cc',
  'tensor_file.cc',
)
