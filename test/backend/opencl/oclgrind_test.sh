#!/bin/bash
# Usage: oclgrind_test.sh [--golden]
# The tiny op cases under Oclgrind, with the limits of an old AMD GPU; with --golden the golden
# cases too, which take it minutes. It logs races, stray accesses and misuse of the API, and leaves
# the exit status alone.
set -eu
command -v oclgrind || { echo "needs Oclgrind" && exit 77; }
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
export XDG_CACHE_HOME=$folder
export ASAN_OPTIONS=${ASAN_OPTIONS:-}:verify_asan_link_order=0

# Each OpenCL context would start a log file anew, so they write to a pipe. So does standard error,
# where misuse of the API is reported.
mkfifo "$folder/pipe"
tee "$folder/log" <"$folder/pipe" &
exec 3>"$folder/pipe"
simulate() {
  oclgrind --max-wgsize 256 --local-mem-size 32768 --compute-units 10 --data-races --check-api \
    --log "$folder/pipe" "$@" 2>&3
}

simulate "$LIONET" devices | grep 'opencl:0 (Oclgrind'
simulate "$LIONET_TEST" --gtest_brief=1 --gtest_filter='OpTable*/opencl_tiny_*'
# Only on a GPU do threads share the tiles of an attention.
LIONET_OPENCL_LIMITS=gpu=1 simulate "$LIONET_TEST" --gtest_brief=1 \
  --gtest_filter='OpTable*/opencl_tiny_Attention*'
if [[ ${1:-} == --golden ]]; then
  simulate python3 -B "$SOURCE_DIR/test/e2e/golden_test.py" --device opencl
fi
exec 3>&-
wait
[[ ! -s $folder/log ]]
