#!/bin/bash
# Holds the sources to the layering rules of docs/architecture.md.
set -u
cd "${SOURCE_DIR:-$(dirname "$0")/..}" || exit

status=0
# forbid RULE PATTERN PATH...: no C++ file under the paths has a line that matches.
forbid() {
  local rule=$1 pattern=$2
  shift 2
  if grep -rnP --include='*.h' --include='*.cc' "$pattern" "$@"; then
    echo "^ $rule"
    status=1
  fi
}

include='^\s*#\s*include\s*'
folders=(base graph runtime backend job net data metrics store comm train rules launch driver
  predict formats report cli)
for ((i = 0; i + 1 < ${#folders[@]}; i++)); do
  later=$(IFS='|' && echo "${folders[*]:i+1}")
  forbid "a folder includes only those before it in: ${folders[*]}" \
    "$include\"(\\.\\./|($later)/)" "src/${folders[i]}"
done
forbid "nothing outside backend/ includes backend/" "$include\"backend/" src --exclude-dir=backend
forbid "graph, runtime and backend see no protobuf header" \
  "$include(<google/protobuf|.*\\.pb\\.h)" src/graph src/runtime src/backend
forbid "feature #ifs live in backend/ and the build files" \
  '^\s*#\s*(el)?if.*\b(HAVE_|LIONET_DEBUG|DNNL_|CUDNN_|CUDA)' include src --exclude-dir=backend
forbid "only a layer's own files, and those that write jobs, ask for its type: see LayerTraits" \
  '\btype\(\) [!=]= k(?!UserLayer)' src --exclude-dir={layers,singa,caffe} --exclude=output_files.cc
forbid "only a reader's own file names it: see ReaderTraits" \
  '[!=]= "(images|textfile|npy|idx|cifar10|kvfile|text_windows)"' src
forbid "only the ways of exchanging know which is in use: see Exchange" \
  '\b(kNccl|kParameterServers)\b(?!`)|local_sgd\(\)|sync_freq\(\)|\bSplitsByFeature\(' src \
  --exclude-dir=exchange --exclude=net.{h,cc}
forbid "a public header includes only standard and public headers" \
  "$include(?!\\s|\"lionet/|<[a-z_]+>)" include
exit $status
