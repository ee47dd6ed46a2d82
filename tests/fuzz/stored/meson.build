fuzz_targets += {
  'checkpoint': files('checkpoint_fuzzer.cc', 'message_mutator.cc', 'scratch.cc'),
  'program': files('program_fuzzer.cc', 'program_case.cc', 'message_mutator.cc', 'scratch.cc'),
  'tensor_file': files('tensor_file_fuzzer.cc', 'scratch.cc'),
  'torch_graph': files('torch_graph_fuzzer.cc', 'program_case.cc', 'message_mutator.cc'),
}
