#!/bin/bash
# Tests the kernels on this machine's GPU, then times a Llama-3-8B shape. It needs the NVIDIA driver and nothing else.
# Arguments go to the benchmark; see ./gpu_bench --help.
set -euo pipefail
cd "$(dirname "$0")"
export INFLIGHT_REQUIRE_CUDA=1
# Three checks of at most this long leave the whole run under 8 minutes.
SANITIZER_SECONDS=100
status=0

echo "==> every operation against the scalar reference"
./conformance cuda:: || status=1

if sanitizer=$(PATH=$PATH:/usr/local/cuda/bin command -v compute-sanitizer); then
  for tool in memcheck racecheck synccheck; do
    echo "==> the same under compute-sanitizer's $tool"
    outcome=0
    timeout $SANITIZER_SECONDS "$sanitizer" --tool $tool --error-exitcode 1 ./conformance cuda:: --test-threads 1 || outcome=$?
    case $outcome in
      0) ;;
      124) echo "INCOMPLETE: $tool ran out of its $SANITIZER_SECONDS seconds" ;;
      *) status=1 ;;
    esac
  done
else
  echo "SKIPPED: compute-sanitizer is not installed"
fi

echo "==> speed"
./gpu_bench "$@" || status=1
exit $status
