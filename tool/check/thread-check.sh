#!/bin/bash
# Usage: tool/check/thread-check.sh BUILD
# Runs the tests of the messaging code under ThreadSanitizer. BUILD is a folder where Lionet has been
# built; the sources of src/comm are compiled again, and take the place of the library's.
set -euo pipefail

if (($# != 1)) || [[ ! -f $1/.libs/liblionet.so ]]; then
  echo "usage: $0 BUILD, where BUILD has a built Lionet" >&2
  exit 2
fi
top=$(realpath "$(dirname "$0")/../..")
cd "$1"
mkdir -p threads
# shellcheck disable=SC2016 # For make to expand.
read -ra flags < <(make -s --eval='show: ; @echo $(test_lionet_test_CPPFLAGS)' show)
# shellcheck disable=SC2016
read -ra libraries < <(make -s --eval='show: ; @echo $(COMMON_LIBS) $(GTEST_LIBS)' show)
sanitize=(-std=c++20 -O1 -g -fsanitize=thread)
for source in "$top"/src/comm/*.cc "$top"/test/{main,comm/links_test,support/files}.cc; do
  g++ "${sanitize[@]}" "${flags[@]}" -c "$source" -o "threads/$(basename "$source" .cc).o"
done
g++ "${sanitize[@]}" threads/*.o -o threads/test .libs/liblionet.so "-Wl,-rpath,$PWD/.libs" \
  "${libraries[@]}"

# ZeroMQ hands messages between its threads through atomics that are not instrumented, so its own
# calls to malloc and memcpy, and its cipher's, would look like races. Lionet's are all checked.
printf 'called_from_lib:%s.so\n' libzmq libsodium >threads/suppressions
TSAN_OPTIONS="suppressions=threads/suppressions halt_on_error=1" setarch -R threads/test --gtest_brief=1
