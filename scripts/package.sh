#!/usr/bin/env bash
# Builds a .deb for this Debian or Ubuntu release, and a tarball that runs wherever it is unpacked.
# Usage: scripts/package.sh [FOLDER]   (default: dist)
# Both hold the CUDA and Parquet modules if the build has them, and neither holds NVIDIA's libraries.
set -euo pipefail
folder=${1:+$(realpath -m -- "$1")}
source "$(dirname "$0")/environment.sh"
source scripts/libraries.sh
[[ ${1:-} != -* && $# -le 1 ]] || usage 2
folder=${folder:-$PWD/dist}
tarball_limit=50000000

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

  # The modules need no package that the program does not.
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

# credit LIBRARY FOLDER: keeps its package's licence, and says where its source is.
credit() {
  local package
  package=$(dpkg-query --search "*/$(basename "$(realpath "$1")")" | sed -n '1s/[:,].*//p')
  cp -L "/usr/share/doc/$package/copyright" "$2/$package"
  # shellcheck disable=SC2016
  dpkg-query -Wf '${Package}: apt-get source ${source:Package}=${source:Version}\n' "$package"
}

write_tarball() {
  local name root library licenses
  name=lockstep-$version-linux-$(uname -m)
  root=$staging/$name
  licenses=$root/share/doc/lockstep/licenses
  cp -a "$installed" "$root"
  mkdir -p "$root/lib/lockstep" "$licenses"
  carried_libraries "$root/bin/lockstep" | while read -r library; do
    install -m 644 "$library" "$root/lib/lockstep/"
    credit "$library" "$licenses"
  done | sort -u >"$licenses/SOURCES"
  # The modules need none of these that the program has not loaded.
  look_in "$root/lib/lockstep" "$root/bin/lockstep"
  # Gloo links libibverbs, and NCCL then gets that same copy. Only the host's fits its adapters.
  patchelf --force-rpath --set-rpath "/usr/lib/$(uname -m)-linux-gnu:/usr/lib64" \
    "$root"/lib/lockstep/libgloo.so*
  tarball=$folder/$name.tar.gz
  tar -C "$staging" --owner=0 --group=0 --sort=name -czf "$tarball" "$name"
}

write_deb
write_tarball
stat -c '%n: %s bytes' "$deb" "$tarball"
if (($(stat -c %s "$tarball") >= tarball_limit)); then
  echo "The tarball must stay under $tarball_limit bytes." >&2
  exit 1
fi
