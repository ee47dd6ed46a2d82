#!/usr/bin/env bash
# Checks the format, the lints, the types and the direction of includes.
# Usage: scripts/lint.sh [FILE...]   (paths from the top of the checkout; by default, every file)
set -euo pipefail
source "$(dirname "$0")/environment.sh"

[[ ${1:-} != -* ]] || usage 2
scripts/setup.sh --lint

files=("$@")
if (($# == 0)); then
  mapfile -d '' files < <(git ls-files -z --cached --others --exclude-standard)
fi
cpp=() shell=() python=() typed=()
for file in "${files[@]}"; do
  if (($# == 0)) && [[ ! -e $file ]]; then continue; fi
  case $file in
    *.cc | *.h | *.cu | *.cuh) cpp+=("$file") ;;
    *.sh | .ci/run | packaging/debian/p*) shell+=("$file") ;;
    tests/compatibility/*.py) python+=("$file") typed+=("$file") ;;
    tests/*.py | *.ipynb) python+=("$file") ;;
    *.py) python+=("$file") typed+=("$file") ;;
  esac
done

failures=()
check() {
  echo "== $1"
  "${@:2}" || failures+=("$1")
}

if ((${#shell[@]} > 0)); then
  check shellcheck shellcheck --external-sources --source-path=SCRIPTDIR "${shell[@]}"
fi
if ((${#python[@]} > 0)); then
  check "ruff check" "$tools/bin/ruff" check --quiet "${python[@]}"
  check "ruff format" "$tools/bin/ruff" format --quiet --diff "${python[@]}"
fi
if ((${#typed[@]} > 0)); then check mypy "$tools/bin/mypy" "${typed[@]}"; fi
if ((${#cpp[@]} > 0)); then
  check clang-format clang-format-19 --dry-run --Werror "${cpp[@]}"
  # A test that is skipped for want of data leaves by an exception, which such a check would catch.
  check "test data inside CHECK_THROWS" bash -c '! grep -Pzl "THROWS[^;]*test_data\(" "$@"' - "${cpp[@]}"
  check includes "$tools/bin/python" scripts/includes.py
  check definitions "$tools/bin/python" -B scripts/definitions.py
fi
# clang-tidy can take minutes, so it waits until the quick checks pass.
if ((${#cpp[@]} > 0 && ${#failures[@]} == 0)); then
  # It needs the compile commands, and the files that the build generates.
  scripts/build.sh build.ninja >/dev/null
  mapfile -t generated < <(ninja -C build -t targets all | sed -n 's/\(\.pb\.h\|\.cc\): CUSTOM_COMMAND.*/\1/p')
  scripts/build.sh "${generated[@]}" >/dev/null
  check clang-tidy "$tools/bin/python" scripts/tidy.py --cache "$cache/tidy" "${cpp[@]}"
fi

if ((${#failures[@]} > 0)); then
  printf 'FAILED: %s\n' "${failures[@]}"
  exit 1
fi
echo "All clean."
