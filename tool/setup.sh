# shellcheck shell=bash
# The set-up that the scripts in this folder share. Sourcing it changes to the source tree's root.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
ROOT=$PWD
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/lionet-dev
JOBS=${JOBS:-$(nproc)}

TOOL_PACKAGES=(g++ make autoconf automake libtool pkg-config protobuf-compiler)
LIBRARY_PACKAGES=(libprotobuf-dev libzmq3-dev cppzmq-dev libgoogle-glog-dev libopenblas-dev
  libhwy-dev libcli11-dev libfmt-dev nlohmann-json3-dev zlib1g-dev libxxhash-dev libcsv-dev
  libjpeg-dev libpng-dev libexif-dev libwebp-dev libtiff-dev libstb-dev libzip-dev libutf8proc-dev
  libpugixml-dev)

say() { printf '==> %s\n' "$*" >&2; }

fail() {
  say "$@"
  exit 1
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Installs those of the Debian packages that are missing.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    say "This is not Debian or Ubuntu. Going on, as if you had the like of: $*"
    return
  fi
  local package missing=()
  for package; do
    dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || command -v sudo >/dev/null ||
    fail "There is no sudo here. As root, run: apt-get install ${missing[*]}"
  say "Installing ${missing[*]}"
  as_root apt-get -qq update >&2 || say "Some package lists did not update; trying with the rest"
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install \
    --no-install-recommends --no-remove "${missing[@]}" >/dev/null || fail "Could not install ${missing[*]}"
}

# The compiler, the libraries and oneDNN where this architecture has it, with any further packages.
install_build_packages() {
  local onednn=()
  [[ $(uname -m) != @(x86_64|aarch64|ppc64le) ]] || onednn=(libdnnl-dev)
  install_packages "${TOOL_PACKAGES[@]}" "${LIBRARY_PACKAGES[@]}" "${onednn[@]}" "$@"
}

# What tool/check/hosts.py needs. The packages that hold or pull in a daemon are only unpacked,
# into the cache: installing them would add users, make keys and enable services.
install_cluster_packages() {
  install_packages iproute2 util-linux procps openssh-client openmpi-bin slurm-wlm-basic-plugins \
    libwrap0 liblz4-1 libreadline8
  local daemons=$CACHE/daemons version package
  # Slurm's programs must match its plug-ins.
  version=$(dpkg-query -W -f '${Version}' slurm-wlm-basic-plugins) ||
    fail "The cluster tests need Debian or Ubuntu"
  [[ $(cat "$daemons/unpacked" 2>/dev/null) != "$version" ]] || return 0
  say "Unpacking sshd and Slurm into $daemons"
  rm -rf "$daemons"
  mkdir -p "$daemons"
  as_root apt-get -qq update || say "Some package lists did not update; trying with the rest"
  (cd "$daemons" && quietly download.log apt-get -qq download openssh-server \
    {slurmctld,slurmd,slurm-client}="$version") || exit
  for package in "$daemons"/*.deb; do dpkg-deb --extract "$package" "$daemons"; done
  rm "$daemons"/*.deb
  echo "$version" >"$daemons/unpacked"
}

# python_package NAME==VERSION [PIP-ARGUMENT...]: prints a virtual environment that holds it.
python_package() {
  local venv=$CACHE/${1/==/-}
  if [[ $(cat "$venv/installed" 2>/dev/null) != "$*" ]]; then
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    say "Installing $1 into $venv"
    [[ -e $venv/installed ]] || python3 -m venv --clear "$venv" >&2
    "$venv/bin/pip" install --quiet "$@" >&2 || fail "Could not install $1"
    echo "$*" >"$venv/installed"
  fi
  echo "$venv"
}

# Prints a Python that has PyTorch for the CPU, its ONNX exporter, its libraries of models, pandas
# and scikit-learn. conda-forge's PyTorch is a fraction of the size of pip's, which brings CUDA along.
# It has the version of `python3`, so it can load the package `lionet` of a build.
torch_python() {
  local version
  version=$(python3 -c 'import sysconfig; print(sysconfig.get_python_version())')
  local prefix=$CACHE/torch-python$version torch=2.13.0 vision=0.28.0
  local packages=(transformers==5.27.1 peft==0.22.0 tokenizers==0.23.3 jinja2==3.1.6 timm==1.0.32
    onnx==1.24.0 onnxscript==0.7.2 pandas==3.1.2 scikit-learn==1.9.1)
  if ! compgen -G "$prefix/lib/python3*/site-packages/torchvision" >/dev/null; then
    say "Installing PyTorch into $prefix"
    if command -v micromamba >/dev/null; then
      micromamba create -q -y -p "$prefix" -c conda-forge "python=$version" \
        "pytorch-cpu=$torch" "torchvision=$vision" pip
    else
      python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
      python3 -m venv --clear "$prefix"
    fi >&2 || fail "Could not make $prefix"
  fi
  # It fetches nothing if these versions are there.
  "$prefix/bin/python" -m pip install --quiet --disable-pip-version-check "torch==$torch" \
    "torchvision==$vision" "${packages[@]}" >&2 || fail "Could not install ${packages[*]}"
  echo "$prefix/bin/python"
}

# quietly LOG COMMAND...: shows the command's output only if it fails.
quietly() {
  local log=$1
  shift
  "$@" >"$log" 2>&1 && return
  tail -n 40 "$log" >&2
  fail "$1 failed; the whole output is in $(realpath "$log")"
}

# configure_in FOLDER [FLAG...]: configures there, unless that is done with these very flags.
configure_in() {
  local folder=$1
  shift
  [[ ! -e config.status ]] ||
    fail "The source tree itself is configured, which rules out other builds; run: make distclean"
  mkdir -p "$folder"
  [[ -e configure && -e Makefile.in ]] || quietly "$folder/autogen.log" ./autogen.sh
  if [[ ! -e $folder/Makefile || $(cat "$folder/flags" 2>/dev/null) != "$ROOT $*" ]]; then
    say "Configuring in $folder${*:+: $*}"
    rm -f "$folder/flags"
    [[ ! -e $folder/Makefile ]] || make -s -C "$folder" clean >/dev/null 2>&1 || true
    # By a relative path, since make cannot cope with a space in the path to the sources.
    (cd "$folder" && quietly configure.log "$(realpath --relative-to=. "$ROOT")/configure" "$@") || exit
    echo "$ROOT $*" >"$folder/flags"
  fi
}

# make_in FOLDER [TARGET...]
make_in() {
  make --no-print-directory -j"$JOBS" -C "$@"
}

# ccache, where present, shares objects between build folders and between checkouts.
if [[ -d /usr/lib/ccache ]]; then
  export PATH=/usr/lib/ccache:$PATH CCACHE_BASEDIR=$ROOT CCACHE_NOHASHDIR=1
  # Without these it caches nothing that uses the precompiled header.
  export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
fi
