#!/usr/bin/env bash
# Usage: install.sh GROUP...   where a group is build, test, lint, python, webgpu, hip or llama.
# Installs the Debian or Ubuntu packages that this machine lacks for those groups. In the user's
# cache it puts wgpu-native for webgpu, and for hip the part of ROCm that the tests compile with.
# For llama it puts llama.cpp there, which tests of GGUF files compare with and which takes 1 GB.
set -euo pipefail

scripts=$(dirname "$0")
required=()
optional=() # CMake fetches these, or the build does without them.

as_root=()
if ((EUID != 0)); then as_root=(sudo); fi
apt_get() { "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@"; }

has_program() { command -v "$1" >/dev/null; }

has_header() {
  printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$1" |
    "${CXX:-c++}" -E -x c++ - >/dev/null 2>&1
}

check_build() {
  has_program "${CXX:-c++}" || required+=(g++)
  has_program cc || required+=(gcc)
  has_program make || required+=(make)
  has_program cmake || required+=(cmake)
  has_program ninja || required+=(ninja-build)
  has_program pkg-config || required+=(pkg-config)
  has_header curl/curl.h || required+=(libcurl4-openssl-dev)
  has_header openssl/evp.h || required+=(libssl-dev)
  has_header zip.h || required+=(libzip-dev)
  has_header jpeglib.h || required+=(libjpeg-dev)
  has_header png.h || required+=(libpng-dev)
  has_header sqlite3.h || required+=(libsqlite3-dev)
  [[ -e /etc/ssl/certs/ca-certificates.crt ]] || optional+=(ca-certificates)
  has_header fmt/format.h || optional+=(libfmt-dev)
  has_header nlohmann/json.hpp || optional+=(nlohmann-json3-dev)
  has_header CLI/CLI.hpp || optional+=(libcli11-dev)
  has_header asio.hpp || optional+=(libasio-dev)
  has_header gloo/allreduce.h || optional+=(libgloo-dev)
  has_header xxhash.h || optional+=(libxxhash-dev)
  has_header pcre2.h || optional+=(libpcre2-dev)
  has_header utf8proc.h || optional+=(libutf8proc-dev)
  has_header httplib.h || optional+=(libcpp-httplib-dev)
}

check_test() {
  has_program ccache || optional+=(ccache)
  has_program mpirun || required+=(openmpi-bin)
  has_header gmock/gmock.h || optional+=(libgmock-dev)
}

check_lint() {
  has_program clang-format-19 || required+=(clang-format-19)
  has_program clang-tidy-19 || required+=(clang-tidy-19)
  has_program clang-tidy-22 || optional+=(clang-tidy-22)
}

# from_conda_forge PREFIX PACKAGE...
from_conda_forge() {
  local prefix=$1 conda
  shift
  echo "Installing $* in $prefix" >&2
  # The user's own comes first, as it knows their mirrors.
  if conda=$(command -v micromamba || command -v mamba || command -v conda); then
    "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
  else
    "$scripts/venv.sh"
    "$scripts/../.venv/bin/python" "$scripts/conda_forge.py" "$prefix" "$@"
  fi
}

check_webgpu() {
  compgen -G '/usr/share/vulkan/icd.d/lvp_icd*.json' >/dev/null || required+=(mesa-vulkan-drivers)
  local prefix="${XDG_CACHE_HOME:-$HOME/.cache}/heddle-webgpu"
  [[ -e $prefix/include/wgpu.h && -e $prefix/lib/libwgpu_native.so ]] && return
  from_conda_forge "$prefix" wgpu-native=27 webgpu-headers
}

check_hip() {
  [[ $(uname -m) == x86_64 ]] || return 0 # ROCm is built for nothing else.
  local prefix="${XDG_CACHE_HOME:-$HOME/.cache}/heddle-hip"
  [[ -e $prefix/lib/libhiprtc.so.6 ]] || from_conda_forge "$prefix" hip-runtime-amd=6.3
  # That has no headers. The runtime's come with PyTorch's Triton, and this one from a package that
  # is only unpacked, as installing it would bring a second LLVM.
  [[ -e $prefix/include/hip/hiprtc.h ]] && return
  if ! has_program apt-get; then
    echo "Copy ROCm's hiprtc.h to $prefix/include/hip, then try again" >&2
    exit 1
  fi
  mkdir -p "$prefix/include/hip"
  (
    cd "$prefix"
    apt-get -qq download libamdhip64-dev 2>/dev/null ||
      { apt_get update || true; apt-get -qq download libamdhip64-dev; }
    dpkg-deb --fsys-tarfile libamdhip64-dev_*.deb |
      tar --extract --strip-components=2 ./usr/include/hip/hiprtc.h
    rm libamdhip64-dev_*.deb
  )
}

check_llama() {
  local prefix="${XDG_CACHE_HOME:-$HOME/.cache}/heddle-llama"
  [[ -e $prefix/bin/llama-perplexity ]] || from_conda_forge "$prefix" 'llama.cpp=*=cpu*'
}

# venv.sh asks for this group only when it has found no Python that will do.
check_python() { required+=(python3 python3-venv python3-dev); }

for group in "$@"; do "check_$group"; done
((${#required[@]} + ${#optional[@]} > 0)) || exit 0

install_packages() {
  has_program apt-get && "${as_root[@]}" true 2>/dev/null || return 1
  # An unreachable source need not be one that has these packages.
  apt_get update || true
  local packages=("${required[@]}") package
  for package in "${optional[@]}"; do
    if apt-cache show "$package" >/dev/null 2>&1; then packages+=("$package"); fi
  done
  echo "Installing ${packages[*]}" >&2
  apt_get install -y --no-install-recommends "${packages[@]}"
}

if ! install_packages && ((${#required[@]} > 0)); then
  echo "Install these packages (Debian's names), then try again:" \
    "${required[*]} ${optional[*]}" >&2
  exit 1
fi
