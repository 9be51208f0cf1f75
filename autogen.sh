#!/bin/sh
# Generates ./configure in a fresh checkout.
set -eu
cd "$(dirname "$0")"

missing=
for pair in autoreconf:autoconf automake:automake libtoolize:libtool pkg-config:pkg-config; do
  command -v "${pair%:*}" >/dev/null || missing="$missing ${pair#*:}"
done
if [ -n "$missing" ]; then
  echo "autogen.sh: build tools are missing. On Debian or Ubuntu:" >&2
  echo "  sudo apt-get install$missing" >&2
  exit 1
fi
exec autoreconf --install
