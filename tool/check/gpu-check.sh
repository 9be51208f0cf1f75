#!/bin/bash
# Usage: tool/check/gpu-check.sh pack BUILD
#        tool/check/gpu-check.sh run LOGS [PATTERN]
# Checks Lionet on an NVIDIA GPU, through CUDA and OpenCL, in under 5 minutes.
#   pack  Builds in BUILD, configured with --with-gtest --enable-cudnn --enable-opencl, and writes
#         build/gpu-check.tar.xz: Lionet, its unit tests and the libraries that they need.
#   run   On a host with that archive, this source tree, CUDA and python3, runs the cases below, or
#         those whose names match PATTERN. It prints a row as each ends, and leaves their logs in LOGS.
# shellcheck disable=SC2317 # The cases call their functions by name.
set -euo pipefail

# A case is a name and a command. Status 0 passes and 77 skips; the table shows its last line of
# output. The checks run side by side.
checks() {
  cat <<'CASES'
ops-cuda              unit 'OpTable/*/cuda_tiny_*:OpTable/*/cuda_large_*:Contract/*/cuda'
ops-cuda-products     unit 'OpTable/*/cuda_tf32_*:OpTable/*/cuda_deterministic_*'
ops-opencl            unit 'OpTable/*/opencl_*:Contract/*/opencl'
nets-cuda             unit 'Devices/*/cuda'
chains-cuda           unit 'CudaChainTest.Every*'
selftest-cuda         lionet selftest --device cuda
selftest-cuda-bf16    lionet selftest --device cuda --precision bf16
selftest-cuda-fp16    lionet selftest --device cuda --precision fp16
selftest-opencl       lionet selftest --device opencl
golden-cuda           golden --device cuda
golden-cuda-servers   golden --device cuda --workers 3 --servers 2
golden-cuda-split     golden --device cuda --workers 2 --set 'neuralnet { partition_dim: 1 }'
golden-opencl         golden --device opencl
sequences-cuda        TEST_DEVICE=cuda each_test test/e2e/sequences_test.py
families-cuda         TEST_DEVICE=cuda python3 -B test/formats/huggingface_test.py -k each_family
losses-cuda           TEST_DEVICE=cuda python3 -B test/ecosystem/losses_test.py
updaters-cuda         TEST_DEVICE=cuda python3 -B test/ecosystem/torch_updaters_test.py
torch-cuda            python3 -B tool/check/torch_models.py --device cuda --jobs 4 --way from_torch vit unet lstm
CASES
}

# These run side by side next.
disturbances() {
  cat <<'CASES'
recovery-cuda         TEST_DEVICE=cuda each_test test/e2e/recovery_test.py stalled
lost-work-cuda        TEST_DEVICE=cuda each_test test/e2e/lost_work_test.py
drill-cuda            TEST_DEVICE=cuda each_test test/e2e/drill_test.py
sharding-cuda         TEST_DEVICE=cuda python3 -B test/e2e/sharding_test.py -k bits -k replaced -k divergence
precisions-cuda       TEST_DEVICE=cuda each_test test/e2e/precisions_test.py
nccl                  TEST_DEVICE=cuda python3 -B test/e2e/topologies_test.py -k nccl
CASES
}

# These run afterwards, one at a time. The first gives its processes only seconds to open the GPU.
# The batches are those of tool/bench/torch_peer.py on a GPU.
timings() {
  cat <<'CASES'
stall-cuda            TEST_DEVICE=cuda python3 -B test/e2e/recovery_test.py -k stalled
time-gpt2-bf16        bench gpt2 --device cuda --precision bf16 --batch 16
time-resnet50-bf16    bench resnet50 --device cuda --precision bf16 --batch 256
time-gpt2-fp16        bench gpt2 --device cuda --precision fp16 --batch 16
time-resnet50-fp16    bench resnet50 --device cuda --precision fp16 --batch 256
time-char-gpt-bf16    bench char-gpt --device cuda --precision bf16 --batch 64
time-char-gru-bf16    bench char-gru --device cuda --precision bf16
time-resnet20-bf16    bench resnet20 --device cuda --precision bf16
time-llama-lora-bf16  bench llama-1b-lora --device cuda --precision bf16
time-cifar-fp32       bench cifar --device cuda --precision fp32
time-lenet-fp32       bench lenet --device cuda --precision fp32
time-mlp-fp32         bench mlp --device cuda --precision fp32
time-cifar-opencl     bench cifar --device opencl
time-mlp-opencl       bench mlp --device opencl
multi-gpu             python3 -B tool/check/multi_gpu.py --workers 2 speed
large-model           python3 -B tool/bench/large_model.py
CASES
}

# The seconds after the start at which each list is cut short.
readonly CHECKS_END=200 TIMINGS_END=290

# unit FILTER. GoogleTest succeeds even if it finds no test, or skips them all.
unit() {
  local output status=0
  output=$(lionet_test --gtest_brief=1 --gtest_filter="$1" 2>&1) || status=$?
  echo "$output"
  ((status == 0)) && grep -E '^\[ +PASSED +\] [1-9]' <<<"$output"
}

golden() { python3 -B test/e2e/golden_test.py "$@"; }

# each_test SCRIPT [WORD]: a process for each of its tests, but those with WORD in their names. They
# mostly wait for devices to open.
each_test() {
  local tests
  tests=$(grep -oP '^ +def \Ktest_\w+' "$1" | grep -v "${2:-^$}") &&
    xargs -P 6 -I NAME python3 -B "$1" -v -k '*.NAME' <<<"$tests" &&
    echo "$(wc -l <<<"$tests") tests"
}

# bench JOB OPTION...
bench() {
  local result
  result=$(lionet bench "examples/benchmark/$1.conf" --seconds 1 "${@:2}") || return
  echo "$result"
  sed -nE 's/.*"ms_per_step":([0-9.]+).*"ready_s":([0-9.]+).*/\1 ms a step, ready in \2 s/p' \
    <<<"$result"
}

fail() {
  echo "gpu-check: $*" >&2
  exit 2
}

pack() {
  local build=$1 root=$work/root prefix name path
  [[ -f $build/summary.txt ]] || fail "$build is no configured build folder"
  make -s -C "$build" -j"$(nproc)" all
  make -s -C "$build" -j"$(nproc)" test/lionet_test
  make -s -C "$build" install DESTDIR="$work/stage" >"$work/install.log" 2>&1 ||
    fail "make install failed: $(tail "$work/install.log")"
  # shellcheck disable=SC2016 # For make to expand.
  prefix=$(make -s -C "$build" --eval='show: ; @echo $(prefix)' show)
  mv "$work/stage$prefix" "$root"
  cp "$build/test/lionet_test" "$root/bin"
  cp "$build/summary.txt" "$root"
  strip "$root"/bin/* "$root"/lib/liblionet*.so

  # The host has its own glibc, C++ runtime and NVIDIA libraries.
  local hosts='^lib(c|m|mvec|dl|rt|pthread|resolv|util|anl|stdc\+\+|gcc_s)\.so'
  hosts+='|^lib(cuda|cublas|cudnn|nccl|nv|OpenCL)'
  LD_LIBRARY_PATH=$root/lib ldd "$root"/bin/* "$root"/lib/liblionet*.so |
    awk '$2 == "=>" { print $1, $3 }' | sort -u >"$work/libraries"
  while read -r name path; do
    [[ $name =~ $hosts || -e $root/lib/$name ]] || cp -L "$path" "$root/lib/$name"
  done <"$work/libraries"
  # Debian's loader, as the CUDA toolkit's ignores OCL_ICD_VENDORS.
  cp -L "/usr/lib/$(gcc -print-multiarch)/libOpenCL.so.1" "$root/lib"

  local golden=${SHARED_DIR:-$top/../shared}/singa/golden
  mkdir -p "$root/shared/singa" "$(dirname "$archive")"
  [[ ! -d $golden ]] || cp -rL --no-preserve=mode "$golden" "$root/shared/singa"
  tar -C "$root" -c . | xz -T0 >"$archive"
  du -h "$archive"
}

# Where the system lacks one of NVIDIA's libraries, or its cuDNN is older than the build's, takes
# the one among Python's packages.
find_nvidia_libraries() {
  local packages name path built found
  packages=$(python3 -c 'import nvidia; print(list(nvidia.__path__)[0])' 2>/dev/null) || return 0
  for name in $(ldd "$work"/lib/liblionet*.so | awk '/not found/ { print $1 }' | sort -u); do
    path=$(find "$packages" -name "$name" -print -quit)
    [[ -z $path ]] || LD_LIBRARY_PATH+=:${path%/*}
  done
  built=$(grep -oP 'cuDNN: +\K[0-9]+\.[0-9]+' "$work/summary.txt") || return 0
  found=$(lionet devices 2>&1 | grep -oP -m1 'cuDNN \K[0-9]+\.[0-9]+') || true
  printf '%s\n' "$built" "${found:-0}" | sort -CV ||
    LD_LIBRARY_PATH=$packages/cudnn/lib:$LD_LIBRARY_PATH
}

# Tests skip a device that is missing, and an OpenCL driver for the CPU gives right answers too.
require_gpu() {
  local cuda opencl
  lionet devices >"$logs/devices.log" 2>&1 || true
  cat "$logs/devices.log"
  cuda=$(sed -nE 's/^cuda:0 \((.*)\)$/\1/p' "$logs/devices.log")
  opencl=$(sed -nE 's/^opencl:0 \((.*)\)$/\1/p' "$logs/devices.log")
  [[ -n $cuda ]] || fail "there is no CUDA device"
  [[ $opencl == "$cuda" ]] || fail "OpenCL's device is '${opencl:-none}', and not '$cuda'"
}

# run_case END NAME COMMAND: leaves the case's log, and prints its row of the table.
run_case() {
  local name=$2 log=$logs/$2.log start=$SECONDS status=0 verdict
  timeout -k 3 $(($1 > start ? $1 - start : 1)) bash -c "$3" </dev/null >"$log" 2>&1 || status=$?
  case $status in
    0) verdict=ok ;;
    77) verdict=skip ;;
    124 | 137) verdict=LATE ;;
    *) verdict=FAIL ;;
  esac
  printf '%-5s %-22s %4d s  %.60s\n' "$verdict" "$name" $((SECONDS - start)) "$(tail -n 1 "$log")" |
    tee -a "$logs/table.txt"
}

run() {
  local pattern=$2 list name command names=() status=0
  [[ -f $archive ]] || fail "there is no $archive; make it with '$0 pack BUILD'"
  logs=$(realpath -m "$1")
  mkdir -p "$logs" "$work/vendors"
  : >"$logs/table.txt"
  tar -C "$work" -xJf "$archive"
  echo libnvidia-opencl.so.1 >"$work/vendors/nvidia.icd"
  export PATH=$work/bin:$PATH LD_LIBRARY_PATH=$work/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
    OCL_ICD_VENDORS=$work/vendors XDG_CACHE_HOME=$work/cache LIONET=$work/bin/lionet \
    SOURCE_DIR=$top SHARED_DIR=$work/shared
  export -f unit golden each_test bench
  cd "$top"
  find_nvidia_libraries
  require_gpu

  for list in checks disturbances; do
    while read -r name command; do
      [[ $name =~ $pattern ]] || continue
      names+=("$name")
      run_case "$CHECKS_END" "$name" "$command" &
    done < <($list)
    wait
  done
  while read -r name command; do
    [[ $name =~ $pattern ]] || continue
    names+=("$name")
    run_case "$TIMINGS_END" "$name" "$command"
  done < <(timings)
  ((${#names[@]} > 0)) || fail "no case matches '$pattern'"

  for name in "${names[@]}"; do
    grep -qE "^(ok|skip) +$name " "$logs/table.txt" || { tail -v -n 20 "$logs/$name.log" && status=1; }
  done
  echo "$SECONDS s in all; the logs are in $logs"
  return "$status"
}

top=$(realpath "$(dirname "$0")/../..")
archive=$top/build/gpu-check.tar.xz
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
case ${1:-}:$# in
  pack:2) pack "$2" ;;
  run:[23]) run "$2" "${3:-.}" ;;
  *) fail "usage: $0 pack BUILD, or $0 run LOGS [PATTERN]" ;;
esac
