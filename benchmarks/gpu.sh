#!/usr/bin/env bash
# Measures these published GPU figures, from an unpacked bundle or a built checkout. Nothing else may
# use the GPU meanwhile. Each part's results go to FOLDER/PART.txt, and a part that fails stops no other.
# Usage: benchmarks/gpu.sh FOLDER [PART...]   (by default, all)
#   steps                 the step beside PyTorch's, their memory, and the chart
#   kernel, model         HSTU's attention, and a large HSTU, beside NVIDIA's figures
#   launches              each launch's time in five of the cases
#   exported              the jobs that benchmarks/paddle_deepfm.py wrote to folders in EXPORTED
#   files                 whole runs from files
#   parquet               dcnv2 and sasrec from Parquet
#   modelled, cpu         one rank of 8 and of 64, and 8 real CPU ranks
#   long, catalogue       the longest sequences, and 10 million items
#   tables, keys          the kinds of table, and 100 million keys, which take 22 GB in TMPDIR
#   memory, copies, adult the strategies; the last needs LOCKSTEP_TEST_DATA
#   interruptions         what saving and a kill cost a dlrm of 33 GB, with 110 GB in TMPDIR
#   recovery              a checkpoint's pause, a kill and a freeze, on two ranks
set -euo pipefail
for name in EXPORTED LOCKSTEP_TEST_DATA; do
  if [[ -n ${!name:-} ]]; then declare "$name=$(realpath -e "${!name}")"; fi
done
folder=${1:+$(realpath -m -- "$1")}
source "$(dirname "$0")/../scripts/environment.sh"
[[ -n $folder && $1 != -* ]] || usage 2
shift
if [[ -d test_data ]]; then LOCKSTEP_TEST_DATA=${LOCKSTEP_TEST_DATA:-$PWD/test_data}; fi
export PYTHONUNBUFFERED=1

cases=(deepfm:8192 dlrm:8192 slotdnn:2048 dcnv2:8192 hstu:128)
# On SIGINT the scripts end their jobs, which would otherwise hold the GPU during the next part.
limited() { timeout --foreground --signal=INT --kill-after=30 540 "$@"; }

measure() {
  case $1 in
    # PyTorch compiles each case for minutes, under the script's own deadline.
    steps) python3 benchmarks/steps.py --chart "$folder/step-times.svg" ;;
    kernel | model) limited python3 benchmarks/attention.py "$1" ;;
    launches)
      limited build/lockstep bench --device cuda --rounds 1 --profile build/profile "${cases[@]}"
      ;;
    exported)
      local jobs=("${EXPORTED:?}"/*/job.pbtxt)
      limited build/lockstep bench --device cuda deepfm:{512,8192} &&
        limited build/lockstep bench --device cuda --ids-of deepfm "${jobs[@]/%/:512}" "${jobs[@]/%/:8192}"
      ;;
    files) limited python3 benchmarks/files.py ;;
    parquet) limited python3 benchmarks/from_parquet.py ;;
    modelled | cpu) limited python3 benchmarks/scaling.py "$1" ;;
    long | catalogue) limited python3 benchmarks/sequence_sizes.py "$1" ;;
    tables) limited python3 benchmarks/tables.py steps ;;
    keys) limited python3 benchmarks/tables.py keys ;;
    memory | copies) limited python3 benchmarks/strategies.py "$1" ;;
    adult) limited python3 benchmarks/strategies.py adult --adult "${LOCKSTEP_TEST_DATA:?}/adult" ;;
    interruptions)
      limited python3 benchmarks/interruptions.py && limited python3 benchmarks/interruptions.py --growing
      ;;
    recovery)
      build/lockstep synth deepfm --rows 100000 --to build/recovery &&
        limited python3 benchmarks/recovery.py build/recovery/job.pbtxt --device cuda
      ;;
  esac
}

parts=(steps kernel model launches exported files parquet modelled cpu long catalogue tables keys memory copies adult interruptions recovery)
(($# > 0)) || set -- "${parts[@]}"
for part in "$@"; do [[ " ${parts[*]} " == *" $part "* ]] || usage 2; done
mkdir -p "$folder"
failed=()
for part in "$@"; do
  echo "== $part"
  measure "$part" 2>&1 | tee "$folder/$part.txt" || failed+=("$part")
done
if ((${#failed[@]} > 0)); then
  echo "FAILED: ${failed[*]}"
  exit 1
fi
