fuzz_targets += {
  'cache_entry': files('cache_entry_fuzzer.cc', 'memory_file.cc'),
  'delimited': files('delimited_fuzzer.cc', 'memory_file.cc', 'reading.cc'),
  'job_file': files('job_file_fuzzer.cc', 'memory_file.cc'),
  'json_lines': files('json_lines_fuzzer.cc', 'memory_file.cc', 'reading.cc'),
  'request': files('request_fuzzer.cc', 'memory_file.cc', 'reading.cc'),
  'slot_lines': files('slot_lines_fuzzer.cc', 'memory_file.cc', 'reading.cc'),
}
if parquet_found
  fuzz_targets += {'parquet': files('parquet_fuzzer.cc', 'memory_file.cc', 'reading.cc')}
endif
