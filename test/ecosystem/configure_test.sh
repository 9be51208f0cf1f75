#!/bin/bash
# configure's check of cudnn-frontend's version, with mock headers. The check runs in a configure
# script of its own, which takes a second and needs no CUDA.
set -euo pipefail
trap 'echo "line $LINENO failed: $BASH_COMMAND"' ERR
command -v autoconf || { echo "needs autoconf" && exit 77; }
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cp "$SOURCE_DIR"/m4/lionet_{library,cuda}.m4 "$folder"
cd "$folder"
cat >configure.ac <<'END'
AC_INIT([frontend], [0])
m4_include([lionet_library.m4])
m4_include([lionet_cuda.m4])
AC_PROG_CXX
AC_LANG([C++])
CXXFLAGS=-std=c++20
_LIONET_CUDNN_FRONTEND
LIONET_STOP_IF_MISSING
AC_OUTPUT
END
autoconf

# configure_with MAJOR MINOR
configure_with() {
  mkdir -p mock/include
  cat >mock/include/cudnn_frontend_version.h <<END
#define CUDNN_FRONTEND_MAJOR_VERSION $1
#define CUDNN_FRONTEND_MINOR_VERSION $2
#define CUDNN_FRONTEND_VERSION ($1 * 10000 + $2 * 100)
END
  ./configure --with-cudnn-frontend=mock >log 2>&1
}

configure_with 1 16
configure_with 2 0
if configure_with 1 15; then exit 1; fi
grep 'too old: cudnn-frontend 1.16' log
grep "pip install --upgrade .*'nvidia-cudnn-frontend>=1.16'" log
