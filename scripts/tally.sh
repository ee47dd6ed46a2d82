# shellcheck shell=bash
# Sourced by the scripts that run tests. Every suite prints a line "SKIPPED test -- reason" for each
# test that it skips, and ends with "N passed, N failed, N skipped".
results=$(mktemp -d)
skip_log=$results/skipped
touch "$skip_log" "$results/counts" "$results/failed" "$results/0.out"
clean_up() {
  jobs -p | xargs -r kill 2>/dev/null || true
  rm -rf "$results"
}
trap clean_up EXIT

# run_suite NAME SECONDS COMMAND...: a crash or a time-out counts as one failure. The log lines
# that tests provoke are not shown.
run_suite() {
  local name=$1 seconds=$2 status=0 log counts good bad unrun
  shift 2
  log=$(mktemp -p "$results")
  echo "== $name"
  timeout --foreground --kill-after=10 "$seconds" "$@" 2>&1 </dev/null | tee "$log" |
    sed -uE '/^(SKIPPED |[0-9:]{8} (info|warning): )/d' || status=$?
  sed -n '/^SKIPPED /p' "$log" >>"$skip_log"
  counts=$(sed -nE 's/^([0-9]+) passed, ([0-9]+) failed, ([0-9]+) skipped$/\1 \2 \3/p' "$log")
  read -r good bad unrun <<<"$(tail -n 1 <<<"${counts:-0 1 0}")"
  if ((status != 0 && bad == 0)); then bad=1; fi
  if ((bad > 0)); then echo "FAILED: $name (exit status $status)" >>"$results/failed"; fi
  echo "$good $bad $unrun" >>"$results/counts"
}

# run_check NAME SECONDS COMMAND...: one test, which passes if the command does.
run_check() {
  # shellcheck disable=SC2016
  run_suite "$1" "$2" bash -c '"$@" && echo "1 passed, 0 failed, 0 skipped"' check "${@:3}"
}

# in_background COMMAND...: for a command that runs suites. print_totals shows its output.
background=()
in_background() {
  "$@" >"$results/${#background[@]}.out" 2>&1 &
  background+=($!)
}

await_background() {
  local pid
  for pid in "${background[@]}"; do
    wait "$pid" || echo "FAILED: suites in the background did not finish" >>"$results/failed"
  done
  background=()
}

# Fails if any test did.
print_totals() {
  await_background
  cat "$results"/*.out
  echo "== Total"
  sed -E 's/^SKIPPED .* -- /skipped: /' "$skip_log" | sort | uniq -c
  cat "$results/failed"
  awk '{ for (i = 1; i <= 3; ++i) n[i] += $i }
    END { printf "%d passed, %d failed, %d skipped\n", n[1], n[2], n[3] }' "$results/counts"
  [[ ! -s $results/failed ]]
}
