#!/bin/bash
# `make install` and `make uninstall` under a DESTDIR, from the build that is there.
set -euo pipefail
trap 'echo "line $LINENO failed: $BASH_COMMAND"' ERR
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
stage=$folder/stage

staged_make() { MAKEFLAGS='' make --silent "$1" DESTDIR="$stage"; }
# staged VARIABLE: where that folder of the Makefile's is under DESTDIR.
staged() { MAKEFLAGS='' make --silent --eval "show: ; @echo '$stage\$($1)'" show; }
files_left() { find "$stage" -not -type d -printf '%f\n'; }
program=$(staged bindir)/lionet
settings=$(staged sysconfdir)/lionet/lionet.conf

staged_make install
ls "$settings" "$(staged libdir)"/{liblionet.so,pkgconfig/lionet.pc} "$(staged mandir)/man1/lionet.1" \
  "$(staged datadir)/bash-completion/completions/lionet" "$(staged includedir)"/lionet/{layer,job.pb}.h

# The program uses the library and the modules beside it, and trains an installed example.
library=$(ldd "$program" | sed -n 's/.*liblionet\.so\S* => \(.*\) (.*/\1/p')
[[ $library -ef $(staged libdir)/liblionet.so ]]
diff <("$program" devices | grep -o '^[a-z]*:[0-9]') <("$LIONET" devices | grep -o '^[a-z]*:[0-9]')
example=$(staged datadir)/lionet/examples/regression/regression.conf
(cd "$folder" && "$program" train "$example" --device cpu --workers 2 --steps 4 --workspace run)

# Python writes its caches into the package when it is first used.
if "$LIONET" --version | grep 'Python: *yes'; then
  python3 -m compileall -q "$(staged PYTHON_DIR)"/{lionet,lionet_torch}
fi
staged_make uninstall
diff /dev/null <(files_left)
diff /dev/null <(find "$(staged prefix)" -mindepth 1 -name '*lionet*')

# An edited file of settings survives both.
staged_make install
echo '# Edited.' >>"$settings"
staged_make install-data-local
staged_make uninstall
grep -x '# Edited.' "$settings"
diff <(echo lionet.conf) <(files_left)
