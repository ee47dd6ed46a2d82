#!/usr/bin/env bash
# Fuzzes parsers under ASan and UBSan, one after another, and stops at the first finding.
# Usage: scripts/fuzz.sh [--seconds N] [--no-build] [NAME...]
# NAME is a tests/fuzz/*/NAME_fuzzer.cc; the default is all of them, for 600 seconds each.
# What a run learns and finds stays in build-asan/fuzz/NAME.
set -euo pipefail
source "$(dirname "$0")/environment.sh"

seconds=600 build=true names=()
while (($# > 0)); do
  case $1 in
    --seconds) seconds=${2:-} && shift ;;
    --no-build) build=false ;;
    -h | --help) usage 0 ;;
    -*) usage 2 ;;
    *) names+=("$1") ;;
  esac
  shift || usage 2
done
if ((${#names[@]} == 0)); then
  for file in tests/fuzz/*/*_fuzzer.cc; do names+=("$(basename "$file" _fuzzer.cc)"); done
fi

for name in "${names[@]}"; do
  folder=$(dirname tests/fuzz/*/"${name}_fuzzer.cc")
  [[ -d $folder ]] || usage 2
  if $build; then scripts/build_sanitized.sh "tests/fuzz/${name}_fuzzer"; fi
  work=build-asan/fuzz/$name
  mkdir -p "$work/corpus"
  options=(-max_total_time="$seconds" -timeout=20 -rss_limit_mb=2048 -malloc_limit_mb=1024
    -close_fd_mask=3 -print_final_stats=1 -artifact_prefix="$work/")
  if [[ -f $folder/$name.dict ]]; then options+=(-dict="$folder/$name.dict"); fi
  echo "== $name"
  if ! "build-asan/tests/fuzz/${name}_fuzzer" "${options[@]}" "$work/corpus" \
    "$folder/corpus/$name" 2>"$work/log"; then
    tail -n 60 "$work/log"
    exit 1
  fi
  grep -E '^(#[0-9]+.DONE|Done )' "$work/log"
done
