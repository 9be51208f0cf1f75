#!/bin/bash
# Usage: tool/demo.sh
# Installs what is missing, builds in build/demo, and trains LeNet on Fashion-MNIST with a driver,
# a server and two workers.
set -euo pipefail
# shellcheck source=tool/setup.sh
source "$(dirname "$0")/setup.sh"

install_build_packages dataset-fashion-mnist
configure_in build/demo
say "Building in build/demo"
make_in build/demo

workspace=$(mktemp -d "$ROOT/build/demo/lenet-XXXX")
say "Training in the workspace $workspace"
build/demo/lionet train examples/fashion-mnist/lenet.conf --workers 2 --servers 1 --device cpu \
  --workspace "$workspace"
say "The checkpoint, metrics and logs are in $workspace"
