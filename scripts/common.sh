# shellcheck shell=bash
# Sourced by the other scripts: paths, messages, and installing what they need.

REPO=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export INFLIGHT_CACHE=${INFLIGHT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/inflight}
export REPO

say() { echo "==> $*" >&2; }
die() { echo "error: $*" >&2; exit 1; }
have() { command -v "$1" >/dev/null; }

# await WHAT CMD...: repeats CMD until it succeeds.
await() {
  local what=$1 deadline=$((SECONDS + 120))
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "timed out waiting for $what; the last try said: $("$@" 2>&1 | tail -n 3)"
    sleep 0.25
  done
}

# conda_tools NAME PACKAGE...: installs the packages from conda-forge into the cache, once, and puts them on PATH.
conda_tools() {
  local prefix=$INFLIGHT_CACHE/tools/$1 installer
  shift
  if [ "$(cat "$prefix/installed" 2>/dev/null)" != "$*" ]; then
    installer=$(command -v micromamba mamba conda | head -n 1) ||
      die "micromamba, mamba or conda is needed to install $*; see https://mamba.readthedocs.io"
    say "installing $*"
    rm -rf "$prefix"
    MAMBA_ROOT_PREFIX=$INFLIGHT_CACHE/tools/mamba \
      "$installer" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
    echo "$*" >"$prefix/installed"
  fi
  export PATH=$prefix/bin:$PATH
}

kubernetes_clients() { conda_tools clients kubernetes-client=1.34.3 kubernetes-helm=4.2.0; }

documentation_tools() { conda_tools documentation helm-docs=1.14.2 lychee=0.23.0; }

# Puts a Python with the official clients, and frameworks built on them, on PATH.
python_clients() {
  conda_tools python python=3.12 pip
  python -m pip install --quiet --root-user-action ignore openai==3.76.1 jsonschema==4.25.1 anthropic==2.25.0 \
    openai-agents==0.30.0 'pydantic-ai-slim[openai,anthropic]==2.85.0' langchain-openai==1.8.11
}

# debian_tools COMMAND:PACKAGE...: installs the packages whose commands are missing.
debian_tools() {
  local pair missing=()
  for pair; do have "${pair%:*}" || missing+=("${pair#*:}"); done
  ((${#missing[@]})) || return 0
  say "installing ${missing[*]}"
  apt-get -qq update
  DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}" >/dev/null
}

# binaries PROFILE: the folder where cargo puts that profile's executables.
binaries() {
  local target
  target=$(cd "$REPO" && cargo metadata --no-deps --format-version 1 | sed 's/.*"target_directory":"\([^"]*\)".*/\1/')
  echo "$target/${1/#dev/debug}"
}

# build_workspace CARGO_FLAG...
build_workspace() { (cd "$REPO" && cargo build --locked --workspace "$@"); }

# build_dev_binaries [CARGO_FLAG...]: of the workspace in the current folder. One small test comes with them, so that
# dependencies get the features of a test build and are not built a second time.
build_dev_binaries() { cargo build --locked --workspace --bins --test generated "$@"; }

# Puts promtool on PATH. conda-forge has none, and installing Debian's package would start a server.
prometheus_tools() {
  local prefix=$INFLIGHT_CACHE/tools/promtool
  export PATH=$PATH:$prefix/usr/bin
  ! have promtool || return 0
  have apt-get || die "promtool is needed; see https://prometheus.io/download"
  say "unpacking promtool"
  mkdir -p "$prefix"
  [ "$(id -u)" != 0 ] || apt-get -qq update
  local package=prometheus
  ! apt-cache show promtool 2>/dev/null | grep -q . || package=promtool
  (cd "$prefix" && apt-get -qq -o APT::Sandbox::User=root download "$package" && dpkg -x ./*.deb .)
}
