#!/bin/bash
# krew.sh REPOSITORY_URL VERSION FOLDER: prints the krew manifest for the plugin's archives in FOLDER.
set -euo pipefail
source "$(dirname "$0")/common.sh"
(($# == 3)) || die "usage: krew.sh REPOSITORY_URL VERSION FOLDER"
repository=$1 version=$2 folder=$3

cat <<END
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: inflight
spec:
  version: v$version
  homepage: $repository
  shortDescription: Watch, explain and talk to Inflight's models
  description: |
    Shows the live requests, replicas and latencies of InferenceDeployments, says
    why one has as many replicas as it has, chats with its model, and converts a
    vLLM Deployment.
  platforms:
END
for os in linux darwin; do
  for arch in amd64 arm64; do
    archive=kubectl-inflight-$os-$arch.tar.gz
    [ -f "$folder/$archive" ] || die "$folder has no $archive"
    cat <<END
    - selector:
        matchLabels: {os: $os, arch: $arch}
      uri: $repository/releases/download/v$version/$archive
      sha256: $(sha256sum "$folder/$archive" | cut -d ' ' -f 1)
      bin: kubectl-inflight
END
  done
done
