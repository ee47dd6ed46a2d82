# shellcheck shell=bash
# Sourced by the scripts that run tests. Every suite prints a line "SKIPPED test -- reason" for each
# test that it skips, and ends with "N passed, N failed, N skipped".
passed=0 failed=0 skipped=0
failed_suites=()
skip_log=$(mktemp) suite_log=$(mktemp)
trap 'rm -f "$skip_log" "$suite_log"' EXIT

# run_suite NAME SECONDS COMMAND...: a crash or a time-out counts as one failure. The log lines
# that tests provoke are not shown.
run_suite() {
  local name=$1 seconds=$2 status=0 counts good bad unrun
  shift 2
  echo "== $name"
  timeout --foreground --kill-after=10 "$seconds" "$@" 2>&1 </dev/null | tee "$suite_log" |
    sed -uE '/^(SKIPPED |[0-9:]{8} (info|warning): )/d' || status=$?
  sed -n '/^SKIPPED /p' "$suite_log" >>"$skip_log"
  counts=$(sed -nE 's/^([0-9]+) passed, ([0-9]+) failed, ([0-9]+) skipped$/\1 \2 \3/p' "$suite_log")
  read -r good bad unrun <<<"$(tail -n 1 <<<"${counts:-0 1 0}")"
  if ((status != 0 && bad == 0)); then bad=1; fi
  if ((bad > 0)); then failed_suites+=("$name (exit status $status)"); fi
  passed=$((passed + good)) failed=$((failed + bad)) skipped=$((skipped + unrun))
}

# run_check NAME SECONDS COMMAND...: one test, which passes if the command does.
run_check() {
  # shellcheck disable=SC2016
  run_suite "$1" "$2" bash -c '"$@" && echo "1 passed, 0 failed, 0 skipped"' check "${@:3}"
}

# Fails if any test did.
print_totals() {
  echo "== Total"
  sed -E 's/^SKIPPED .* -- /skipped: /' "$skip_log" | sort | uniq -c
  if ((failed > 0)); then printf 'FAILED: %s\n' "${failed_suites[@]}"; fi
  echo "$passed passed, $failed failed, $skipped skipped"
  ((failed == 0))
}
