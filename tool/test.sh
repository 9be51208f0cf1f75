#!/bin/bash
# Usage: tool/test.sh [--cluster] [--build-only] [CONFIGURE-FLAG...]
# Installs what is missing, builds in $BUILD_DIR (by default build/test) and runs every test.
# --cluster adds those that launch over network namespaces with sshd, Slurm and mpirun. It needs
# root, and leaves no daemon running or enabled.
# For example: tool/test.sh --enable-opencl --enable-sanitizers
set -euo pipefail
[[ -z ${BUILD_DIR:-} ]] || BUILD_DIR=$(realpath -m "$BUILD_DIR")
# shellcheck source=tool/setup.sh
source "$(dirname "$0")/setup.sh"
build=${BUILD_DIR:-build/test}

flags=() build_only=
for argument; do
  case $argument in
    --cluster) export LIONET_CLUSTER_TESTS=1 ;;
    --build-only) build_only=1 ;;
    *) flags+=("$argument") ;;
  esac
done
if [[ -n ${LIONET_CLUSTER_TESTS:-} ]]; then
  ((EUID == 0)) || fail "--cluster makes network namespaces, which takes root"
  install_cluster_packages
fi

packages=(libgtest-dev libgmock-dev python3 dataset-fashion-mnist python3-opencv graphviz groff-base
  libonnx-testdata)
if [[ " $* " == *" --enable-opencl "* ]]; then
  packages+=(ocl-icd-opencl-dev pocl-opencl-icd mesa-opencl-icd oclgrind)
fi
if [[ " $* " == *" --enable-python "* ]]; then
  packages+=(python3-dev pybind11-dev)
fi
install_build_packages "${packages[@]}"

if [[ " $* " == *" --enable-cudnn "* && " $*" != *" --with-cudnn-frontend="* ]]; then
  venv=$(python_package nvidia-cudnn-frontend==1.35.1 --no-deps)
  flags+=(--with-cudnn-frontend="$(echo "$venv"/lib/python3*/site-packages)")
fi

# TensorBoard's own reader checks the event files, and it brings NumPy for the Python package's test.
# Without it, both report a skip.
if venv=$(python_package tensorboard==2.22.0); then export TEST_PYTHON=$venv/bin/python; fi

# Likewise ONNX Runtime, for exported models.
if venv=$(python_package onnxruntime==1.32.0 onnx==1.24.0 pillow); then
  export LIONET_ONNX_PYTHON=$venv/bin/python
fi

# Likewise transformers and PEFT, for language models, and scikit-learn, for metrics.
if [[ -z ${LIONET_TORCH_PYTHON:-} ]] && python=$(torch_python); then
  export LIONET_TORCH_PYTHON=$python
fi

configure_in "$build" --with-gtest "${flags[@]}"
say "Building in $build"
make_in "$build" all
make_in "$build" test/lionet_test
[[ -z $build_only ]] || exit 0
say "Testing"
# One at a time: a test of several processes takes all the cores.
make --no-print-directory -C "$build" check || {
  grep -vE '^\[ +(RUN +|OK )\]|^\[-+\]|^$' "$build/test-suite.log" | tail -n 300
  fail "Tests failed; the whole log is $build/test-suite.log"
}
grep -E '^\[ +(PASSED|SKIPPED) +\] [0-9]+ test' "$build/test/lionet_test.log" | sed 's/, listed.*//'
