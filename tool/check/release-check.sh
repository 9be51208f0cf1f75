#!/bin/bash
# Usage: tool/check/release-check.sh [CHECK...] [CONFIGURE-FLAG...]
# The checks of the packaging that take a whole build, by default all, on a clone of HEAD:
#   distcheck  `make distcheck`
#   tarball    installs from the tarball, deletes the sources, and trains the demo's job
#   clone      the same after ./autogen.sh in a clone
#   pip        `pip install` of a checkout, of a configured one, and of a git URL
#   clang      builds with Clang and warnings as errors, and runs the unit tests
#   demo       tool/demo.sh in a new Debian 12, fetched from $MIRROR or else from where this
#              machine's apt gets Debian. It needs root, and takes no flags.
#   test       tool/test.sh likewise
# A check works in a temporary folder, which stays if it fails.
set -euo pipefail
# shellcheck source=tool/setup.sh
source "$(dirname "$0")/../setup.sh"

ALL_CHECKS=(distcheck tarball clone pip clang demo test)
checks=() flags=()
for argument; do
  if [[ $argument == -* || $argument == *=* ]]; then
    flags+=("$argument")
  elif [[ " ${ALL_CHECKS[*]} " == *" $argument "* ]]; then
    checks+=("$argument")
  else
    fail "There is no check '$argument'. The checks are: ${ALL_CHECKS[*]}"
  fi
done
((${#checks[@]} > 0)) || checks=("${ALL_CHECKS[@]}")

# step NAME COMMAND...: with its output in the check's NAME.log.
step() {
  say "$check: ${*:2}"
  quietly "$work/$1.log" "${@:2}"
}

clone_into() {
  git clone --quiet --no-checkout "file://$ROOT" "$1"
  git -C "$1" checkout --quiet --detach "$commit"
}

# Leaves the shell in a configured folder of a new clone.
configure_clone() {
  clone_into source
  step autogen source/autogen.sh
  mkdir -p source/build/check
  cd source/build/check
  step configure ../../configure "${flags[@]}" "$@"
}

# install_and_train FOLDER: as the README says, in the source tree itself.
install_and_train() {
  cd "$1"
  step configure ./configure --prefix="$work/prefix" "${flags[@]}"
  step make make -j"$JOBS"
  step install make install
  mkdir "$work/elsewhere"
  cd "$work/elsewhere"
  rm -rf "${work:?}/$1"
  step train ../prefix/bin/lionet train ../prefix/share/lionet/examples/fashion-mnist/lenet.conf \
    --workers 2 --servers 1 --device cpu --workspace run
  python3 - <<'END'
import json
accuracy = json.loads(open("run/metrics.jsonl").readlines()[-1])["accuracy"]
print("test accuracy", accuracy)
assert accuracy > 0.88
END
}

check_distcheck() {
  configure_clone
  # distcheck makes the sources read-only, which would not hold back root.
  local bound=()
  ((EUID != 0)) || bound=(setpriv --bounding-set=-dac_override --inh-caps=-dac_override)
  step distcheck "${bound[@]}" make -j"$JOBS" distcheck DISTCHECK_CONFIGURE_FLAGS="${flags[*]@Q}"
  grep -E '^# (PASS|SKIP|FAIL):' "$work/distcheck.log"
}

check_tarball() {
  configure_clone
  step dist make dist
  mkdir "$work/unpacked"
  tar -xf lionet-*.tar.gz -C "$work/unpacked" --strip-components=1
  cd "$work"
  rm -rf source
  install_and_train unpacked
}

check_clone() {
  clone_into source
  step autogen source/autogen.sh
  install_and_train source
}

check_pip() {
  install_packages python3-dev python3-venv pybind11-dev
  export LIONET_CONFIGURE_FLAGS="${flags[*]@Q}"
  local way requirement
  for way in checkout configured url; do
    mkdir "$work/$way"
    cd "$work/$way"
    clone_into source
    # shellcheck disable=SC2016 # The backquotes are Markdown's.
    sed -n '/^```python$/,/^```$/{/^```/!p}' source/docs/python.md >guide.py
    requirement=./source
    case $way in
      configured) (cd source && step autogen ./autogen.sh && step configure ./configure) ;;
      url) requirement=git+file://$PWD/source ;;
    esac
    python3 -m venv venv
    step "$way-install" venv/bin/pip install --no-cache-dir "$requirement"
    rm -rf source
    step "$way-guide" venv/bin/python guide.py
    venv/bin/lionet --version | grep 'Python: *yes'
    step "$way-uninstall" venv/bin/pip uninstall --yes lionet
    ! find venv -iname '*lionet*' | grep . || fail "pip uninstall left those behind"
  done
}

check_clang() {
  install_packages clang libomp-dev ocl-icd-opencl-dev pocl-opencl-icd python3-dev pybind11-dev
  configure_clone --enable-werror --enable-opencl --enable-python CC=clang CXX=clang++
  step make make -j"$JOBS"
  step check make -j"$JOBS" check TESTS=test/lionet_test
  grep -E '^\[ +PASSED' test/lionet_test.log
}

# in_new_debian SCRIPT: as an ordinary user who has sudo.
in_new_debian() {
  ((EUID == 0)) || fail "$check makes a chroot, which takes root"
  install_packages debootstrap
  # shellcheck disable=SC2016 # A field of apt's.
  : "${MIRROR:=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}"
  step debootstrap debootstrap --variant=minbase --include=sudo bookworm system ${MIRROR:+"$MIRROR"}

  # All that it gets of this machine is the way to the packages.
  apt-config dump Acquire::{http,https,Check-Date,Check-Valid-Until} >system/etc/apt/apt.conf.d/host
  local path
  for path in /etc/hosts /etc/pip.conf /usr/local/share/ca-certificates; do
    [[ ! -e $path ]] || cp -rL --parents "$path" system
  done
  chroot system useradd --create-home user
  echo 'user ALL=(ALL) NOPASSWD: ALL' >system/etc/sudoers.d/user
  git -C "$ROOT" archive --prefix=lionet/ "$commit" | tar -x -C system/home/user
  chroot system chown -R user: /home/user

  # The mounts and the processes end with their namespaces.
  say "$check: $1"
  quietly script.log unshare --mount --pid --fork --kill-child --root=system sh -ec "
    mount -t proc proc /proc; mount -t sysfs -o ro sysfs /sys
    mount -t tmpfs tmpfs /dev/shm; mount -t devpts devpts /dev/pts
    cd /home/user/lionet
    env -i HOME=/home/user PATH=/usr/bin:/bin JOBS=$JOBS \
      setpriv --reuid=user --regid=user --init-groups $1"
  grep -E '^(==>|SKIP:|# )' script.log
  tail -n 4 script.log
}

check_demo() { in_new_debian tool/demo.sh; }
check_test() { in_new_debian tool/test.sh; }

install_build_packages git python3 libgtest-dev libgmock-dev dataset-fashion-mnist
commit=$(git rev-parse HEAD)
git diff --quiet HEAD || say "Changes that are not committed are not checked"
for check in "${checks[@]}"; do
  work=$(mktemp -d -t "lionet-$check-XXXX")
  (cd "$work" && CCACHE_BASEDIR=$work "check_$check")
  rm -rf --one-file-system "$work"
  echo "PASS: $check"
done
