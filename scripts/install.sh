#!/usr/bin/env bash
# Usage: install.sh GROUP...   where a group is build, test, lint, python or webgpu.
# Installs the Debian or Ubuntu packages that this machine lacks for those groups, and for webgpu
# also wgpu-native from conda-forge, in the user's cache.
set -euo pipefail

required=()
optional=() # CMake fetches these, or the build does without them.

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
  has_header curl/curl.h || required+=(libcurl4-openssl-dev)
  has_header openssl/evp.h || required+=(libssl-dev)
  [[ -e /etc/ssl/certs/ca-certificates.crt ]] || optional+=(ca-certificates)
  has_header fmt/format.h || optional+=(libfmt-dev)
  has_header nlohmann/json.hpp || optional+=(nlohmann-json3-dev)
  has_header CLI/CLI.hpp || optional+=(libcli11-dev)
  has_header asio.hpp || optional+=(libasio-dev)
  has_header xxhash.h || optional+=(libxxhash-dev)
  has_header pcre2.h || optional+=(libpcre2-dev)
  has_header utf8proc.h || optional+=(libutf8proc-dev)
}

check_test() {
  has_program pkg-config || required+=(pkg-config)
  has_program ccache || optional+=(ccache)
  has_header gmock/gmock.h || optional+=(libgmock-dev)
  has_header httplib.h || optional+=(libcpp-httplib-dev)
}

check_lint() {
  has_program clang-format-19 || required+=(clang-format-19)
  has_program clang-tidy-19 || required+=(clang-tidy-19)
}

check_webgpu() {
  compgen -G '/usr/share/vulkan/icd.d/lvp_icd*.json' >/dev/null || required+=(mesa-vulkan-drivers)
  local prefix="${XDG_CACHE_HOME:-$HOME/.cache}/heddle-webgpu" conda
  [[ -e $prefix/include/wgpu.h && -e $prefix/lib/libwgpu_native.so ]] && return
  if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "Install micromamba, which fetches wgpu-native from conda-forge, then try again" >&2
    exit 1
  fi
  echo "Installing wgpu-native in $prefix" >&2
  "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
    wgpu-native=27 webgpu-headers >&2
}

# venv.sh asks for this group only when it has found no Python that will do.
check_python() { required+=(python3 python3-venv python3-dev); }

for group in "$@"; do "check_$group"; done
((${#required[@]} + ${#optional[@]} > 0)) || exit 0

as_root=()
if ((EUID != 0)); then as_root=(sudo); fi
apt_get() { "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@"; }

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
