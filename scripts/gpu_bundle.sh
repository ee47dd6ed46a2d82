#!/usr/bin/env bash
# Packs what is in build/ for a GPU host that has no compiler and no network. It builds nothing.
# Usage: scripts/gpu_bundle.sh [EXTRA...]
# Writes bundle/lockstep.tar.xz, which unpacks to lockstep/: the checkout's files, the programs in
# build/ that use a GPU, the modules, their libraries in lib/, LOCKSTEP_TEST_DATA in test_data/, and
# each EXTRA in extra/.
# The host supplies the C and C++ runtimes, CUDA and NCCL, none older than here.
set -euo pipefail
extras=()
for extra in "$@"; do [[ $extra == -* ]] || extras+=("$(realpath -e "$extra")"); done
data=${LOCKSTEP_TEST_DATA:+$(realpath -e "$LOCKSTEP_TEST_DATA")}
source "$(dirname "$0")/environment.sh"
source scripts/libraries.sh
((${#extras[@]} == $#)) || usage 2

scripts/setup.sh --package
for needed in build/lockstep build/liblockstep_cuda.so; do
  if [[ ! -f $needed ]]; then
    echo "There is no $needed; run scripts/build.sh, with the CUDA toolkit installed." >&2
    exit 1
  fi
done

staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
root=$staging/lockstep
mkdir -p "$root"/{build/{modules,tests},extra,lib} bundle

git ls-files -z --cached --others --exclude-standard |
  tar --null --files-from - --ignore-failed-read -c | tar -x -C "$root"
if [[ -n $data ]]; then cp -rL --no-preserve=mode "$data" "$root/test_data"; fi
for extra in "${extras[@]}"; do cp -rL "$extra" "$root/extra/"; done

shopt -s nullglob
programs=(build/lockstep build/liblockstep_cuda.so build/modules/*.so)
for program in build/tests/*_test; do
  if [[ $("$program" --list-tests '[cuda]' || true) == *'[cuda]'* ]]; then programs+=("$program"); fi
done
for program in "${programs[@]}"; do
  strip -o "$root/$program" "$program"
  look_in "$root/lib" "$root/$program"
done
carried_libraries "${programs[@]}" | xargs cp -L -t "$root/lib"

tar -C "$staging" -I 'xz -3 -T0' -cf bundle/lockstep.tar.xz lockstep
du -h bundle/lockstep.tar.xz
echo "On the GPU host: tar -xf lockstep.tar.xz && lockstep/scripts/gpu_suite.sh"
