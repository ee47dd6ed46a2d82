#!/usr/bin/env bash
# Runs the tests on a GPU host, from an unpacked bundle or a built checkout. It installs nothing:
# the host needs compute-sanitizer, and a python3 with pytest, numpy and safetensors. With
# pytest-xdist, the end-to-end tests run side by side. So do the parts.
# Usage: scripts/gpu_suite.sh [unit] [end_to_end] [sanitizer]   (by default, all three)
# A test that is skipped for want of a GPU fails the run.
set -euo pipefail
if [[ -n ${LOCKSTEP_TEST_DATA:-} ]]; then LOCKSTEP_TEST_DATA=$(realpath "$LOCKSTEP_TEST_DATA"); fi
source "$(dirname "$0")/environment.sh"
source scripts/tally.sh
if [[ -d test_data ]]; then export LOCKSTEP_TEST_DATA=${LOCKSTEP_TEST_DATA:-$PWD/test_data}; fi
PATH=$PATH:/usr/local/cuda/bin

# Ranks that share a GPU take turns on it, so each collective waits for every other process's turn.
# Under NVIDIA's Multi-Process Service they run at once. This one serves only these tests.
sharing=(env)
start_sharing() {
  command -v nvidia-cuda-mps-control >/dev/null || return 0
  mkdir "$results/mps"
  sharing+=("CUDA_MPS_PIPE_DIRECTORY=$results/mps" "CUDA_MPS_LOG_DIRECTORY=$results/mps")
  "${sharing[@]}" nvidia-cuda-mps-control -d
  trap 'echo quit | "${sharing[@]}" timeout 60 nvidia-cuda-mps-control; clean_up' EXIT
}

run_unit() {
  local program prefix
  for program in build/tests/*_test; do
    [[ $("$program" --list-tests '[cuda]' || true) == *'[cuda]'* ]] || continue
    prefix=("${sharing[@]}")
    # It kills ranks, which can harm the service's other clients.
    [[ $program != */comm_test ]] || prefix=()
    in_background run_suite "${program##*/}" 900 "${prefix[@]}" "$program" '[cuda]'
  done
}

run_end_to_end() {
  local options=(-k cuda)
  # Most of a test's time is the start of CUDA and NCCL, which leaves the GPU idle.
  if python3 -c 'import xdist' 2>/dev/null; then
    options+=(--numprocesses "$(nproc)" --dist load --maxschedchunk 1)
  fi
  run_suite end_to_end 3600 "${sharing[@]}" PYTHONUNBUFFERED=1 OMP_NUM_THREADS=1 \
    python3 -m pytest tests/end_to_end "${options[@]}"
}

run_sanitizer() {
  # Some tests provoke API errors, and the tool would count them.
  local sanitize=(compute-sanitizer --error-exitcode 9 --report-api-errors no --target-processes all)
  # It also makes launches wait, which the test of deadlines would notice.
  local tests='[cuda]~[ranks]~*deadline*' tool folder
  for program in build/tests/*_test; do
    if [[ $("$program" --list-tests "$tests" || true) == *'[cuda]'* ]]; then
      run_suite "memcheck of ${program##*/}" 300 "${sanitize[@]}" "$program" "$tests"
    fi
  done

  folder=$(mktemp -d)
  build/lockstep synth deepfm --rows 2000 --to "$folder/data"
  for tool in memcheck racecheck synccheck; do
    run_check "$tool of a training run" 180 "${sanitize[@]}" --tool "$tool" \
      build/lockstep run "$folder/data/job.pbtxt" --output "$folder/$tool" --device cuda --ranks 1
  done
  rm -rf "$folder"
}

(($# > 0)) || set -- unit end_to_end sanitizer
for part in "$@"; do [[ $part =~ ^(unit|end_to_end|sanitizer)$ ]] || usage 2; done
start_sharing
[[ " $* " != *" unit "* ]] || run_unit
[[ " $* " != *" sanitizer "* ]] || in_background run_sanitizer
[[ " $* " != *" end_to_end "* ]] || run_end_to_end
await_background
run_check "every test found a GPU" 10 awk '/needs a GPU/ { exit 1 }' "$skip_log"
print_totals
