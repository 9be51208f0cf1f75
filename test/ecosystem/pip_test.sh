#!/bin/bash
# `pip install` of a local git URL, with the committed files, gives a package and a command that
# train after the sources are gone. That is a whole build, so it runs only with LIONET_PIP_TEST=1.
set -euo pipefail
if [[ -z ${LIONET_PIP_TEST:-} ]]; then
  echo "skipped: set LIONET_PIP_TEST=1 for a whole build through pip"
  exit 77
fi
source_dir=$(realpath "${SOURCE_DIR:-$(dirname "$0")/../..}")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

python3 -m venv venv
venv/bin/pip install --quiet "git+file://$source_dir@$(git -C "$source_dir" rev-parse HEAD)"
# shellcheck disable=SC2016 # The backquotes are Markdown's.
sed -n '/^```python$/,/^```$/{/^```/!p}' "$source_dir/docs/python.md" >guide.py
venv/bin/python guide.py
venv/bin/lionet --version | grep 'Python: *yes'
