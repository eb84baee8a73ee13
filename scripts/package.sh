#!/bin/bash
# package.sh REGISTRY VERSION FOLDER: writes the chart and the plain manifest, both pointing at that registry's images.
set -euo pipefail
source "$(dirname "$0")/common.sh"
(($# == 3)) || die "usage: package.sh REGISTRY VERSION FOLDER"
registry=$1 version=$2 folder=$3
have helm || kubernetes_clients

for line in "Cargo.toml:version = \"$version\"" charts/inflight/Chart.yaml:{version,appVersion}": $version"; do
  grep -qxF "${line#*:}" "$REPO/${line%%:*}" || die "${line%%:*} does not say '${line#*:}'"
done
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$REPO/charts/inflight" "$work"
sed -i "s|repository: inflight-|repository: $registry/inflight-|" "$work/inflight/values.yaml"
helm package "$work/inflight" --destination "$folder"
"$REPO/scripts/manifest.sh" --values "$work/inflight/values.yaml" >"$folder/inflight.yaml"
