#!/usr/bin/env bash
# Builds a .deb for this Debian or Ubuntu release, a tarball that runs wherever it is unpacked, and
# the Python package's wheel.
# Usage: scripts/package.sh [FOLDER]   (default: dist)
# They hold the CUDA and Parquet modules if those can be built, but none of NVIDIA's libraries.
set -euo pipefail
folder=${1:+$(realpath -m -- "$1")}
source "$(dirname "$0")/environment.sh"
source scripts/libraries.sh
[[ ${1:-} != -* && $# -le 1 ]] || usage 2
folder=${folder:-$PWD/dist}

scripts/setup.sh --package
scripts/build.sh
umask 022
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
mkdir -p "$folder"

version=$(build/lockstep --version | sed -n '1s/^lockstep //p')
prefix=$(meson introspect build --buildoptions | python3 -c \
  'import json, sys; print(*[o["value"] for o in json.load(sys.stdin) if o["name"] == "prefix"])')
meson install -C build --no-rebuild --quiet --destdir "$staging/installed"
installed=$staging/installed$prefix
shopt -s nullglob
strip "$installed/bin/lockstep" "$installed"/lib/lockstep/liblockstep_*.so
find "$installed/lib" -name '*.so*' -exec chmod 644 {} +

write_deb() {
  local root=$staging/deb architecture depends
  mkdir -p "$root"/{DEBIAN,etc/default} "$staging/debian"
  cp -a "$installed" "$root/usr"
  install -m 644 configs/systemd/lockstep.default "$root/etc/default/lockstep"
  install -m 644 LICENSE "$root/usr/share/doc/lockstep/copyright"
  gzip -9n "$root/usr/share/man/man1/lockstep.1"
  # Debian's zsh looks there for a package's completion.
  mv "$root/usr/share/zsh/"{site-functions,vendor-completions}

  # The modules link no library that needs another package. For stores behind HTTPS, the control
  # file adds ca-certificates.
  touch "$staging/debian/control"
  depends=$(cd "$staging" && dpkg-shlibdeps -O "$root/usr/bin/lockstep")
  architecture=$(dpkg --print-architecture)
  sed -e "s/@VERSION@/$version/; s/@ARCHITECTURE@/$architecture/" \
    -e "s/@KIB@/$(du -sk "$root/usr" | cut -f1)/; s/@DEPENDS@/${depends#shlibs:Depends=}/" \
    packaging/debian/control >"$root/DEBIAN/control"
  install -m 644 packaging/debian/conffiles "$root/DEBIAN/"
  install -m 755 packaging/debian/{postinst,prerm,postrm} "$root/DEBIAN/"
  (cd "$root" && find usr -type f -exec md5sum {} + >DEBIAN/md5sums)
  deb=$folder/lockstep_${version}_$architecture.deb
  dpkg-deb --root-owner-group -Zxz -z2 --build "$root" "$deb" >/dev/null
}

write_tarball() {
  local name
  name=lockstep-$version-linux-$(uname -m)
  cp -a "$installed" "$staging/$name"
  carry_libraries "$staging/$name"
  tarball=$folder/$name.tar.gz
  tar -C "$staging" --owner=0 --group=0 --sort=name -czf "$tarball" "$name"
}

write_wheel() {
  "$tools/bin/python" -m pip wheel --quiet --disable-pip-version-check --no-build-isolation \
    --no-deps -C build-dir=build-wheel -C "compile-args=-j$(nproc)" --wheel-dir "$staging/wheel" .
  # It has no extension module, so it suits every Python.
  wheel=$("$tools/bin/wheel" tags --remove --python-tag py3 --abi-tag none "$staging"/wheel/*.whl)
  mv "$staging/wheel/$wheel" "$folder/"
  wheel=$folder/$wheel
}

# require_under BYTES FILE
require_under() {
  (($(stat -c %s "$2") < $1)) && return
  echo "$2 must stay under $1 bytes." >&2
  exit 1
}

write_deb
write_tarball
write_wheel
stat -c '%n: %s bytes' "$deb" "$tarball" "$wheel"
require_under 50000000 "$tarball"
require_under 60000000 "$wheel"
