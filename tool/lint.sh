#!/bin/bash
# Usage: tool/lint.sh [FILE...]
# Runs clang-format, clang-tidy, shellcheck, ruff and mypy on the files, by default on all.
# clang-tidy takes its flags, and its list of sources, from the configured folder $BUILD_DIR, by
# default the newest under build/. It skips what it has already passed, in any checkout.
# shellcheck disable=SC2317 # Functions are called through `lint` and xargs.
set -euo pipefail

files=()
for file; do files+=("$(realpath -e --relative-to="$(dirname "$0")/.." "$file")"); done
[[ -z ${BUILD_DIR:-} ]] || BUILD_DIR=$(realpath "$BUILD_DIR")
# shellcheck source=tool/setup.sh
source "$(dirname "$0")/setup.sh"
(($# > 0)) || mapfile -t files < <(find .ci/run autogen.sh include src test tool -type f | sort)

cpp=() shell=() python=() typed_python=()
for file in "${files[@]}"; do
  case $file in
    *.cc | *.h) cpp+=("$file") ;;
    *.sh | .ci/run) shell+=("$file") ;;
    test/*.py) python+=("$file") ;;
    *.py) python+=("$file") typed_python+=("$file") ;;
  esac
done

# precompile graph|job|test FLAG...: once, the libraries' headers that such sources include. Parsing
# them would be a third of clang-tidy's time. Our own headers stay out, so that it sees them whole.
precompile() (
  local kind=$1 stem=$PRECOMPILED/$1
  shift
  exec 9>"$stem.lock" && flock 9
  [[ ! -e $stem.pch ]] || exit 0
  {
    grep '^#include <' "$TOP/src/precompiled/graph.h"
    [[ $kind == graph ]] || printf '#include "%s.pb.h"\n' lionet/job comm/messages
    [[ $kind != test ]] || grep '^#include <' "$TOP/src/precompiled/test.h"
  } >"$stem.h"
  "$(dirname "$(realpath "$(command -v "$TIDY")")")/clang++" "$@" -fpch-instantiate-templates \
    -x c++-header "$stem.h" -o "$stem.pch" 2>&1
)

# tidy_one SOURCE FLAG...: in the build folder. A pass is remembered under a hash of all that the
# verdict depends on: the tool and its settings, the preprocessed source, and our own files' text.
tidy_one() {
  local source=$TOP/$1 libraries=job dependencies key output
  [[ $1 != src/@(base|graph|runtime|backend)/* ]] || libraries=graph
  [[ $1 != test/* ]] || libraries='test'
  shift
  dependencies=$(mktemp)
  key=$({
    echo "$TIDY_IDENTITY"
    c++ "$@" -E -P -MMD -MF "$dependencies" "$source" 2>/dev/null
    grep -oE '[^ ]+\.(cc|h)\b' "$dependencies" | grep -vx '\(\./\)\?config.h' | xargs -r cat
  } | sha256sum | cut -d' ' -f1)
  rm "$dependencies"
  if [[ ! -e $PASSED/$key ]] && ! output=$(precompile "$libraries" "$@" &&
    "$TIDY" --quiet "$source" -- "$@" -include-pch "$PRECOMPILED/$libraries.pch" 2>&1); then
    grep -v ' generated\.$' <<<"$output"
    return 1
  fi
  touch "$PASSED/$key"
}

newest_build() {
  find build -maxdepth 2 -name config.status -not -path 'build/*-linux-*' -printf '%T@ %h\n' |
    sort -n | sed -n '$s/^[^ ]* //p'
}

make_variable() { make -s --no-print-directory --eval "show: ; @echo $1" show | tail -n 1; }

tidy() (
  BUILD_DIR=${BUILD_DIR:-$(newest_build 2>/dev/null)}
  [[ -e $BUILD_DIR/Makefile ]] || fail "clang-tidy needs a configured folder; run tool/test.sh first"
  cd "$BUILD_DIR" || exit
  # shellcheck disable=SC2016 # These are make's variables.
  {
    make -s --no-print-directory generated >/dev/null || exit
    built=" $(make_variable '$(SOURCES)') "
    read -ra flags <<<"$(make_variable '$(test_lionet_test_CPPFLAGS) $(CUDNN_CFLAGS) $(PYBIND11_CFLAGS) $(CPPFLAGS)')"
    TOP=$(make_variable '$(srcdir)')
  }
  sources=()
  for file; do
    # Plug-ins and fuzz targets are built by their scripts.
    if [[ $file == *.cc && ($built == *" $file "* || $file == test/@(e2e|fuzz)/*) ]]; then
      sources+=("$file")
    elif [[ $file == *.cc ]]; then
      say "clang-tidy skips $file, which $BUILD_DIR does not build"
    fi
  done
  PASSED=$CACHE/clang-tidy
  mkdir -p "$PASSED"
  find "$PASSED" -type f -mtime +30 -delete
  TIDY_IDENTITY=$("$TIDY" --version | grep version && cat "$ROOT/.clang-tidy")
  PRECOMPILED=$(mktemp -d)
  trap 'rm -r "$PRECOMPILED"' EXIT
  export TIDY TOP PASSED TIDY_IDENTITY PRECOMPILED
  export -f tidy_one precompile
  ((${#sources[@]} == 0)) || printf '%s\n' "${sources[@]}" |
    xargs -P "$JOBS" -I{} bash -c 'tidy_one "$@"' tidy {} -std=c++20 -fopenmp \
      -idirafter "$(dirname "$(find /usr/lib/llvm-* -name omp.h -print -quit)")" "${flags[@]}"
)

status=0
# lint NAME COMMAND...
lint() {
  if "${@:2}"; then echo "PASS: $1"; else echo "FAIL: $1" && status=1; fi
}

if ((${#cpp[@]} > 0)); then
  install_packages clang-format libomp-dev
  # From release 22 it passes over the system's headers, and takes less than half of the time.
  TIDY=clang-tidy-22
  apt-cache show $TIDY &>/dev/null || TIDY=clang-tidy
  install_packages $TIDY
  lint clang-format clang-format --dry-run --Werror "${cpp[@]}"
  lint clang-tidy tidy "${cpp[@]}"
fi
if ((${#shell[@]} > 0)); then
  install_packages shellcheck
  lint shellcheck shellcheck --external-sources "${shell[@]}"
fi
if ((${#python[@]} > 0)); then
  venv=$(python_package ruff==0.17.8)
  lint ruff "$venv/bin/ruff" check --quiet --no-cache "${python[@]}"
fi
if ((${#typed_python[@]} > 0)); then
  venv=$(python_package mypy==2.5.0)
  lint mypy "$venv/bin/mypy" --no-error-summary --cache-dir "$CACHE/mypy" "${typed_python[@]}"
fi
exit $status
