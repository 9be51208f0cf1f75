#!/bin/bash
# Usage: tool/check/cross-test.sh [arm-linux-gnueabihf | aarch64-linux-gnu] [GOOGLETEST-FLAG...]
# On Debian, cross-builds for 32-bit and 64-bit ARM, or for the one named, and runs the unit tests
# under qemu-user. The target's libraries are unpacked into build/<target>/sysroot; the host gains
# only the cross-compilers and qemu.
set -euo pipefail
# shellcheck source=tool/setup.sh
source "$(dirname "$0")/../setup.sh"

declare -A ARCHITECTURES=([arm-linux-gnueabihf]=armhf [aarch64-linux-gnu]=arm64)
targets=(arm-linux-gnueabihf aarch64-linux-gnu)
if [[ ${1:--} != -* ]]; then
  [[ -v ARCHITECTURES[$1] ]] || fail "The target is one of: ${targets[*]}"
  targets=("$1")
  shift
fi

# make_sysroot FOLDER TARGET PACKAGE...: with the host's apt sources, but lists and state of its own.
make_sysroot() {
  local sysroot=$1 target=$2 apt=$1/apt architecture=${ARCHITECTURES[$2]} file
  shift 2
  [[ $(cat "$sysroot/packages" 2>/dev/null) != "$*" ]] || return 0
  say "Unpacking $architecture libraries into $sysroot"
  rm -rf "$sysroot"
  mkdir -p "$apt"/{lists,archives}/partial
  touch "$apt/status"
  local apt_get=(apt-get -qq -o "APT::Architecture=$architecture" -o "Dir::Cache=$apt"
    -o "APT::Architectures=$architecture" -o "Dir::State=$apt" -o "Dir::State::status=$apt/status")
  quietly "$sysroot/apt.log" "${apt_get[@]}" update
  quietly "$sysroot/apt.log" "${apt_get[@]}" install --download-only --no-install-recommends "$@"
  for file in "$apt"/archives/*.deb; do dpkg -x "$file" "$sysroot"; done
  rm -rf "$apt"

  # Absolute links would lead to the host's files.
  find "$sysroot" -type l -lname '/*' | while read -r file; do
    ln -sfn "$sysroot$(readlink "$file")" "$file"
  done
  # What installing would add: Debian's choice of OpenBLAS, and /lib where packages have left it.
  local lib=$sysroot/usr/lib/$target
  ln -sr "$lib"/openblas-pthread/libopenblas.so* "$lib"
  ln -sr "$lib/openblas-pthread/pkgconfig/openblas.pc" "$lib/pkgconfig"
  [[ -e $sysroot/lib ]] || ln -s usr/lib "$sysroot/lib"
  echo "$*" >"$sysroot/packages"
}

for target in "${targets[@]}"; do
  build=build/$target sysroot=$ROOT/build/$target/sysroot
  install_packages "${TOOL_PACKAGES[@]}" "g++-$target" qemu-user
  packages=("${LIBRARY_PACKAGES[@]}" libgomp1 libgtest-dev libgmock-dev ocl-icd-opencl-dev)
  [[ $target != aarch64-* ]] || packages+=(libdnnl-dev)
  make_sysroot "$sysroot" "$target" "${packages[@]}"

  export PKG_CONFIG_SYSROOT_DIR=$sysroot PKG_CONFIG_SYSTEM_INCLUDE_PATH=$sysroot/usr/include
  export PKG_CONFIG_LIBDIR=$sysroot/usr/lib/$target/pkgconfig:$sysroot/usr/share/pkgconfig
  configure_in "$build" --host="$target" --enable-opencl --enable-werror --with-gtest \
    CXX="$target-g++ --sysroot=$sysroot" PKG_CONFIG=pkg-config
  say "Building for $target"
  make_in "$build" all
  make_in "$build" test/lionet_test
  say "Testing under qemu"
  "qemu-${target%%-*}" -L "$sysroot" "$build/test/lionet_test" --gtest_brief=1 "$@"
done
