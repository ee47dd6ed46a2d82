#!/usr/bin/env bash
# Builds the optional module that reads Parquet, with the Apache Arrow library in pyarrow's wheel.
# Usage: scripts/setup_arrow.sh
# Run scripts/setup.sh first. The wheel goes into a virtual environment under ~/.cache/lockstep,
# unless that of the tests has it, and must stay there.
set -euo pipefail
source "$(dirname "$0")/environment.sh"
case ${1:-} in
  "") ;;
  -h | --help) usage 0 ;;
  *) usage 2 ;;
esac

python=$tools/bin/python
if ! "$python" -c 'import pyarrow' 2>/dev/null; then
  python=$cache/arrow/bin/python
  if ! python3 -m venv "$cache/arrow"; then
    echo "Install python3-venv, and run this again." >&2
    exit 1
  fi
  "$python" -m pip install --quiet --disable-pip-version-check \
    "$(grep '^pyarrow' scripts/requirements.txt)"
fi

again=()
if [[ -f build/build.ninja ]]; then again=(--reconfigure); fi
meson setup "${again[@]}" -Dparquet_python="$python" build
scripts/build.sh modules/liblockstep_parquet.so
