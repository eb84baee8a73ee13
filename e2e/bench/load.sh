#!/bin/bash
# e2e/bench.sh load [--open N] [--hang-ups N]: runs load_bench.py on an engine of its own.
set -euo pipefail
source "$(dirname "$0")/servers.sh"

build_workspace --release
start_engine inflight $ENGINE_PORT --quantization none
python3 "$REPO/e2e/bench/load_bench.py" "$ENGINE_PORT" "${server_pids[0]}" "$@"
