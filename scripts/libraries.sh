# shellcheck shell=bash
# Sourced by the scripts that carry programs to other hosts.

# carried_libraries PROGRAM...: the paths of their libraries, but for those that a host supplies:
# the C and C++ runtimes, and NVIDIA's.
carried_libraries() {
  local from_host='/lib(c|m|dl|rt|pthread|resolv|stdc\+\+|gcc_s|cudart|cublas'
  from_host+='|cublasLt|nvrtc|nccl)\.so'
  ldd "$@" | awk '$2 == "=>" && $3 ~ /^\// { print $3 }' | sort -u | grep -vE "$from_host"
}

# look_in FOLDER PROGRAM: has it look for libraries there first, wherever the two are moved together.
# Unlike LD_LIBRARY_PATH, this does not reach the filters that it starts. RPATH, unlike RUNPATH, also
# serves the libraries' libraries.
look_in() {
  local relative
  relative=$(realpath --relative-to "$(dirname "$2")" "$1")
  patchelf --force-rpath --set-rpath "\$ORIGIN/$relative" "$2"
}
