#!/usr/bin/env bash
# Installs what is missing, builds Lockstep, writes synthetic click data and trains DeepFM on two
# CPU ranks. Each run starts afresh in out/quickstart.
set -euo pipefail
source "$(dirname "$0")/environment.sh"

case ${1:-} in
  "") ;;
  -h | --help) usage 0 ;;
  *) usage 2 ;;
esac

scripts/setup.sh
scripts/build.sh lockstep

show() {
  printf '\n$ %s\n' "$*" >&2
  "$@"
}

folder=out/quickstart
rm -rf "$folder"
show build/lockstep synth deepfm --rows 100000 --to "$folder/data"
show build/lockstep run "$folder/data/job.pbtxt" --output "$folder/model" --ranks 2 --device cpu

cat >&2 <<TEXT

The job is $folder/data/job.pbtxt; the model and its report are in $folder/model.
To use a GPU, run scripts/build.sh with the CUDA toolkit and NCCL installed, and pass --device cuda.
TEXT
