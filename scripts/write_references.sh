#!/usr/bin/env bash
# Writes the two pages of docs/ that come from the code. A test fails while they are out of date.
# Usage: scripts/write_references.sh
set -euo pipefail
source "$(dirname "$0")/environment.sh"
(($# == 0)) || usage 2

scripts/setup.sh --tests
scripts/build.sh lockstep
build/lockstep manual markdown >docs/commands.md
"$tools/bin/python" scripts/job_reference.py >docs/job-reference.md
