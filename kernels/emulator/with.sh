#!/bin/bash
# with.sh CMD...: runs CMD on the stand-in driver. A CUDA test that cannot run then fails instead of being skipped.
set -euo pipefail
source "$(dirname "$0")/../../scripts/common.sh"
LD_LIBRARY_PATH=$(cd "$REPO" && binaries emulator)${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} INFLIGHT_REQUIRE_CUDA=1 exec "$@"
