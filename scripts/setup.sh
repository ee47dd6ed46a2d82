#!/usr/bin/env bash
# Installs what is missing to build Lockstep on Debian 12 or 13, or Ubuntu 24.04.
# Usage: scripts/setup.sh [--tests] [--browser] [--lint] [--paddle] [--torch] [--sanitize] [--package]
#                         [--roots] [--store]
#   --tests     also what the tests need
#   --browser   also Chromium, to open the report page in (not on Ubuntu, which has only a snap)
#   --lint      also the linters
#   --paddle    also PaddlePaddle, to compare with
#   --torch     also PyTorch, to compare with: 5 GB, as PyPI has only its CUDA build
#   --store     also SeaweedFS, an object store to test against, from conda-forge: needs micromamba
#   --sanitize  also clang, with its sanitizers and libFuzzer
#   --package   also what scripts/package.sh and scripts/gpu_bundle.sh need
#   --roots     also what scripts/test_packages.sh needs
# Python tools go into virtual environments under ~/.cache/lockstep.
set -euo pipefail
source "$(dirname "$0")/environment.sh"

packages=(
  catch2 ccache g++ meson ninja-build pkg-config protobuf-compiler protobuf-compiler-grpc
  libcli11-dev libfmt-dev libgloo-dev libgrpc++-dev libprotobuf-dev libspdlog-dev
  libsqlite3-dev libssl-dev libsystemd-dev libxxhash-dev libzstd-dev nlohmann-json3-dev zlib1g-dev
  libcpp-httplib-dev libuchardet-dev libutf8proc-dev prometheus-cpp-dev
  libabsl-dev libbz2-dev liblz4-dev liblzma-dev libsimdjson-dev
)
with_tools=false
with_paddle=false
with_torch=false
with_store=false
for option in "$@"; do
  case $option in
    --tests) packages+=(bzip2 curl iproute2 openmpi-bin openssl python3-venv xz-utils zstd) && with_tools=true ;;
    --browser) packages+=(chromium) ;;
    --lint) packages+=(clang-format-19 clang-tidy-19 git python3-venv shellcheck) && with_tools=true ;;
    --paddle) packages+=(libgomp1 python3-venv) && with_paddle=true ;;
    --torch) packages+=(python3-venv) && with_torch=true ;;
    --store) with_store=true ;;
    --sanitize) packages+=(clang-19 libclang-rt-19-dev llvm-19) ;;
    --roots) packages+=(debootstrap git) ;;
    --package) packages+=(dpkg-dev git patchelf python3-venv xz-utils) && with_tools=true ;;
    -h | --help) usage 0 ;;
    *) usage 2 ;;
  esac
done

install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "There is no apt here, so make sure that the equivalents of these are installed: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "There is no sudo here. As root, run: apt-get install ${missing[*]}" >&2
      exit 1
    fi
    as_root=(sudo)
  fi
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq || echo "Trying with the package lists that are here." >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -o DPkg::Lock::Timeout=300 --no-install-recommends "${missing[@]}"
}

# install_python FOLDER REQUIREMENTS: the copy of the requirements marks a finished install.
install_python() {
  if cmp -s "$2" "$1/requirements.txt" && [[ -x $1/bin/python ]]; then return; fi
  echo "Installing $2 into $1" >&2
  python3 -m venv --clear "$1"
  "$1/bin/python" -m pip install --quiet --disable-pip-version-check -r "$2"
  cp "$2" "$1/requirements.txt"
}

install_packages "${packages[@]}"
if $with_tools; then install_python "$tools" scripts/requirements.txt; fi
if $with_torch; then install_python "$cache/torch" scripts/requirements-torch.txt; fi
if $with_store && [[ ! -x $weed ]]; then
  echo "Installing SeaweedFS into ${weed%/bin/weed}" >&2
  micromamba create --yes --quiet --prefix "${weed%/bin/weed}" --override-channels -c conda-forge seaweedfs=4.18
fi
if $with_paddle; then
  if python3 -c 'import sys; sys.exit(sys.version_info < (3, 13))'; then
    echo "PaddlePaddle 2.6.2 needs Python 3.12 or earlier; put such a python3 first on PATH." >&2
    exit 1
  fi
  install_python "$paddle_tools" scripts/requirements-paddle.txt
fi
