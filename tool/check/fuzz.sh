#!/bin/bash
# Fuzzes the parsers with libFuzzer, AddressSanitizer and UndefinedBehaviorSanitizer.
#
#   tool/check/fuzz.sh BUILD [SECONDS [TARGET...]]
#
# BUILD is a folder where Lionet has been built. Each TARGET, by default every test/fuzz/*_fuzz.cc,
# runs for SECONDS (15). Its corpus, log and findings stay in BUILD/fuzz/TARGET, and
# `BUILD/fuzz/TARGET/fuzzer FILE` replays a finding. It needs clang and libclang-rt-dev.
set -euo pipefail

if (($# == 0)) || [[ ! -f $1/.libs/liblionet.so ]]; then
  echo "usage: $0 BUILD [SECONDS [TARGET...]], where BUILD has a built Lionet" >&2
  exit 2
fi
top=$(realpath "$(dirname "$0")/../..")
build=$(realpath "$1")
seconds=${2:-15}
targets=("${@:3}")
if ((${#targets[@]} == 0)); then
  for file in "$top"/test/fuzz/*_fuzz.cc; do targets+=("$(basename "$file" _fuzz.cc)"); done
fi

cxx=${FUZZ_CXX:-clang++}
sanitizers=("-fsanitize=fuzzer,address,undefined" -fno-sanitize-recover=all)
# shellcheck disable=SC2016 # For make to expand.
setting() { make -s -C "$build" --eval='show-%: ; @echo $($*)' "show-$1"; }
read -ra flags <<<"$(setting AM_CPPFLAGS)"
read -ra libraries <<<"$(setting liblionet_la_LIBADD)"
cd "$build"

# compile SOURCE: prints its object, which is made again if it or a header is newer.
compile() {
  local object=fuzz/objects/${1%.cc}.o file stale=
  mkdir -p "$(dirname "$object")"
  [[ -f $object && ! $top/$1 -nt $object ]] || stale=yes
  if [[ -z $stale ]]; then
    while read -r file; do
      [[ -f $file && ! $file -nt $object ]] || stale=yes
    done < <(sed -n 's/:$//p' "$object.d")
  fi
  if [[ -n $stale ]]; then
    "$cxx" -std=c++20 -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS "${sanitizers[@]}" "${flags[@]}" \
      -I"$top/test" -MMD -MP -MF "$object.d" -c "$top/$1" -o "$object" || return
  fi
  echo "$object"
}

status=0
for target in "${targets[@]}"; do
  source=test/fuzz/${target}_fuzz.cc
  read -ra sources <<<"$(sed -n 's|^// Instruments:||p' "$top/$source" | tr '\n' ' ')"
  objects=()
  for file in test/fuzz/fuzz_main.cc "$source" "${sources[@]}"; do
    objects+=("$(compile "$file")")
  done
  folder=$build/fuzz/$target
  mkdir -p "$folder/corpus"
  # The program's own, instrumented functions take the place of the library's.
  "$cxx" "${sanitizers[@]}" "${objects[@]}" -o "$folder/fuzzer" \
    -Wl,--copy-dt-needed-entries .libs/liblionet.so "-Wl,-rpath,$build/.libs" "${libraries[@]}"
  if FUZZ_FOLDER=$folder "$folder/fuzzer" "$folder/corpus" -max_total_time="$seconds" -max_len=4096 \
    -len_control=20 -timeout=20 -malloc_limit_mb=256 -artifact_prefix="$folder/" >"$folder/log" 2>&1; then
    echo "$target: $(tail -n 1 "$folder/log")"
  else
    echo "$target: FAILED; see $folder/log"
    grep -E 'runtime error|ERROR|SUMMARY|what\(\)|written to' "$folder/log" || true
    status=1
  fi
done
exit $status
