#!/bin/bash
# Runs the engine that `cargo build --workspace` made against a real S3 server. Arguments go to unittest.
set -euo pipefail
source "$(dirname "$0")/../../../scripts/common.sh"
cd "$REPO"
INFLIGHT_ENGINE=$(binaries dev)/inflight-engine
export INFLIGHT_ENGINE

conda_tools seaweedfs seaweedfs=4.18
conda_tools python python=3.12 pip
python -B -m unittest discover --verbose --start-directory engine/tests/buckets "$@"
