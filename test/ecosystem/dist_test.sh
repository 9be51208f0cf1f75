#!/bin/bash
# The tarball holds every file that git tracks, and besides those only what autogen.sh makes.
set -euo pipefail
export LC_ALL=C
if [[ ! -e $SOURCE_DIR/.git ]] || ! command -v git >/dev/null; then
  echo "skipped: the sources are not a git checkout"
  exit 77
fi
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

MAKEFLAGS='' make --silent distdir distdir="$folder/lionet"
packed() { find "$folder/lionet" -type f -printf '%P\n' | sort; }
# listed OPTION...: by git, whoever owns the checkout.
listed() { git -c safe.directory='*' -C "$SOURCE_DIR" ls-files "$@" | sort; }

status=0
if comm -13 <(packed) <(listed) | grep -vx .gitignore; then
  echo "^ The tarball lacks these. Name each in its folder's Makefile.inc."
  status=1
fi
if comm -23 <(packed) <(listed --cached --others --exclude-standard) |
  grep -vxE 'configure|Makefile\.in|config\.h\.in|aclocal\.m4|build-aux/.*|m4/(libtool|lt.*)\.m4'; then
  echo "^ These are not sources, and yet are in the tarball."
  status=1
fi
exit $status
