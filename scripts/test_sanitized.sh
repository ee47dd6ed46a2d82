#!/usr/bin/env bash
# Runs every test that needs neither a GPU, Paddle nor PyTorch under ASan and UBSan.
# Usage: scripts/test_sanitized.sh [PYTEST_OPTION...]
# A report from any process fails the run, even from one whose failure a test expects.
set -euo pipefail
if [[ -n ${LOCKSTEP_TEST_DATA:-} ]]; then LOCKSTEP_TEST_DATA=$(realpath "$LOCKSTEP_TEST_DATA"); fi
source "$(dirname "$0")/environment.sh"
[[ ${1:-} != -h && ${1:-} != --help ]] || usage 0

scripts/build_sanitized.sh
reports=$PWD/build-asan/reports
rm -rf "$reports"
mkdir "$reports"
# Tests ask for more memory than there is, to see the message.
export ASAN_OPTIONS="log_path='$reports/asan':allocator_may_return_null=1"
export UBSAN_OPTIONS="$UBSAN_OPTIONS:log_path='$reports/ubsan'"

source scripts/tally.sh
run_unit_tests() {
  for program in build-asan/tests/*_test; do
    run_suite "${program##*/}" 3600 "$program"
  done
  for program in build-asan/tests/fuzz/*_fuzzer; do
    run_check "${program##*/}" 300 "$program" -runs=0 -verbosity=0 -close_fd_mask=3 \
      tests/fuzz/*/corpus/"$(basename "$program" _fuzzer)"
  done
}
in_background run_unit_tests
run_suite end_to_end 7200 "$tools/bin/python" -m pytest tests/end_to_end \
  --lockstep=build-asan/lockstep --numprocesses "$(($(nproc) < 7 ? $(nproc) + 1 : 8))" \
  --dist worksteal "$@"
await_background
# shellcheck disable=SC2016
run_check "no sanitizer reported" 60 bash -c '! grep -rE -A30 "ERROR: |runtime error" "$1"' - "$reports"
print_totals
