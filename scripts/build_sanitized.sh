#!/usr/bin/env bash
# Builds into build-asan/ with clang, AddressSanitizer, UndefinedBehaviorSanitizer and libFuzzer.
# Usage: scripts/build_sanitized.sh [TARGET...]
set -euo pipefail
source "$(dirname "$0")/environment.sh"
[[ ${1:-} != -* ]] || usage 2

if [[ ! -f build-asan/build.ninja ]]; then
  scripts/setup.sh --sanitize --tests
  CXX="ccache clang++-19" meson setup build-asan -Db_sanitize=address,undefined -Db_lundef=false \
    -Doptimization=1 -Dcuda=disabled -Dfuzz=true -Dparquet_python="$tools/bin/python" \
    -Dcpp_args="-gline-tables-only -fno-sanitize-recover=all"
fi
ninja -C build-asan -j "$(nproc)" "$@"
