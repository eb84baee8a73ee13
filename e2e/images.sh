#!/bin/bash
# images.sh PROFILE: builds the Dockerfile's final stages and the stand-in, and loads them into the running cluster.
# Expects `cargo build --workspace` to have run with that profile.
set -euo pipefail
source "$(dirname "$0")/cluster/settings.sh"
cd "$REPO"
profile=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/binaries"

# Binaries built here need this machine's glibc, so the base is the same release of Debian.
make_base() {
  local codename
  codename=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  base=$INFLIGHT_CACHE/base-$codename.tar
  [ ! -e "$base" ] || return 0
  say "making a slim Debian $codename base"
  mmdebstrap --quiet --variant=essential --include=ca-certificates --format=tar \
    --dpkgopt='path-exclude=/usr/share/'{doc,info,locale,man}'/*' "$codename" "$base.partial"
  mv "$base.partial" "$base"
}

if [ "$(driver)" = kind ]; then
  docker build --target binaries --build-arg "PROFILE=$profile" --output "$work/binaries" .
  build() { docker build --quiet "$@"; }
  save() { docker save --output "$2" "$1"; }
else
  debian_tools buildah:buildah mmdebstrap:mmdebstrap
  make_base
  cp "$(binaries "$profile")"/inflight-{engine,operator,stand-in} "$work/binaries"
  buildah_tool() { buildah --root "$work/store" --runroot "$work/run" --storage-driver vfs "$@"; }
  container=$(buildah_tool from scratch)
  buildah_tool add --quiet "$container" "$base" /
  buildah_tool config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
  buildah_tool commit --quiet --rm "$container" localhost/base >/dev/null
  build() { buildah_tool build --quiet --isolation chroot --pull-never --build-arg BASE=localhost/base "$@"; }
  save() { buildah_tool push --quiet "$1" "docker-archive:$2:$1"; }
fi

image() { # NAME BUILD_ARGUMENT...
  local tag=localhost/inflight-$1:dev archive=$work/$1.tar
  shift
  build --tag "$tag" "$@" >/dev/null
  save "$tag" "$archive"
  e2e/cluster.sh load "$archive"
  say "loaded $tag ($(du -m "$archive" | cut -f1) MB)"
}

for stage in operator engine; do
  image "$stage" --target "$stage" --build-context "binaries=$work/binaries" --file Dockerfile "$work/binaries"
done
# The same operator under another name, for the test of an upgrade.
printf 'FROM localhost/inflight-operator:dev\n' >"$work/next.Dockerfile"
image next-operator --file "$work/next.Dockerfile" "$work/binaries"
image stand-in --file e2e/stand-in.Dockerfile "$work/binaries"
