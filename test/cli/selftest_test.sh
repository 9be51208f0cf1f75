#!/bin/bash
# `lionet devices` and `lionet selftest` in any build.
set -eu

# expect STATUS PATTERN WORD...: lionet exits with the status, and prints a line that matches.
expect() {
  local wanted=$1 pattern=$2 status=0 output
  shift 2
  output=$("$LIONET" "$@" 2>&1) || status=$?
  echo "$output"
  ((status == wanted))
  grep -qE "$pattern" <<<"$output"
}

expect 0 '^  memory +[0-9.]+ [MGT]iB$' devices
expect 0 '^auto picks ' devices
expect 0 '^PASS: ([0-9]+) of \1 cases' selftest --device cpu
expect 0 '^PASS: 2 of 2 cases' selftest --device cpu --op Crop
expect 2 "Did you mean 'Softmax'" selftest --op Softmx
expect 2 "'gpu' is not a device" selftest --device gpu
