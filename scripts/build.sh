#!/usr/bin/env bash
# Builds everything into build/, or only the given targets.
# Usage: scripts/build.sh [TARGET...]
set -euo pipefail
source "$(dirname "$0")/environment.sh"

[[ -f build/build.ninja ]] || meson setup build
ninja -C build -j "$(nproc)" "$@"
