#!/bin/bash
# Builds gpu-check in the target folder: all that run.sh needs on a machine with no network and no Rust.
set -euo pipefail
source "$(dirname "$0")/../../scripts/common.sh"
cd "$REPO"
bundle=$(binaries gpu-check)
MAX_MEGABYTES=60

# The test profile: the kernels are the same PTX in any, and the host does next to nothing in a step.
built=$(cargo build --locked --workspace --test conformance --example gpu_bench --message-format json-render-diagnostics)
rm -rf "$bundle"
mkdir -p "$bundle"
for name in conformance gpu_bench; do
  strip -o "$bundle/$name" "$(sed -n "s|.*\"executable\":\"\([^\"]*/${name}[^\"/]*\)\".*|\1|p" <<<"$built")"
done
cp kernels/gpu-check/run.sh "$bundle"
megabytes=$(du -sm "$bundle" | cut -f1)
((megabytes < MAX_MEGABYTES)) || die "the bundle has $megabytes MB; it must stay under $MAX_MEGABYTES"
say "$bundle has $megabytes MB"
echo "$bundle"
