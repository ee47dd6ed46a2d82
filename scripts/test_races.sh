#!/usr/bin/env bash
# Runs the stream, collective, feed and executor tests, and the server, under ThreadSanitizer, from
# build-tsan/. It needs what scripts/test.sh installs and builds.
set -euo pipefail
source "$(dirname "$0")/environment.sh"

[[ -f build-tsan/build.ninja ]] ||
  meson setup build-tsan -Db_sanitize=thread -Doptimization=1 -Dcuda=disabled -Dcpp_args=-g1
programs=(tests/comm_test tests/devices_test tests/data_test tests/runtime_test)
ninja -C build-tsan -j "$(nproc)" "${programs[@]}" lockstep

# GCC 12's sanitizer cannot start on kernels that randomise addresses widely.
launcher=()
if setarch -R true 2>/dev/null; then launcher=(setarch -R); fi

export TSAN_OPTIONS="halt_on_error=1 allocator_may_return_null=1"
# Bulk arithmetic and inputs at their limits take minutes here, and other tests use the same threads.
filters=(--filenames-as-tags '~[cuda]' '~[#limits_test]' '~*their gradients*' '~*reduced precision*'
  '~*random programs*' '~*mixture of strategies*')
source scripts/tally.sh
for program in "${programs[@]}"; do
  in_background run_suite "${program##*/}" 900 "${launcher[@]}" "build-tsan/$program" "${filters[@]}"
done
# The sanitizer's own memory would count against the server.
run_suite serve 900 env TSAN_OPTIONS="$TSAN_OPTIONS suppressions=$PWD/tests/support/uninstrumented.supp" \
  "${launcher[@]}" "$tools/bin/python" -m pytest tests/end_to_end/test_serve*.py \
  -k 'not cuda and not little_memory' --server "$PWD/build-tsan/lockstep"
print_totals
