#!/bin/bash
# Serves the benchmark model with OpenVINO GenAI, from the files that `llama_peer.sh build` makes.
# It chooses its own arithmetic, which is bf16 where the CPU has it, and keeps an 8-bit KV cache.
#
#   openvino_peer.sh build
#   [MODEL=ID] openvino_peer.sh serve FORMAT PORT  FORMAT is F16, Q8_0 or Q4_0
set -euo pipefail
source "$(dirname "$0")/../../scripts/common.sh"
SCRIPTS=$REPO/e2e/bench
ENV=$INFLIGHT_CACHE/openvino-peer

case ${1:-} in
  build) python3 -m venv "$ENV" && "$ENV/bin/pip" install -q 'openvino-genai==2026.4.*' ;;
  serve) exec "$ENV/bin/python" "$SCRIPTS/openvino_peer.py" "$("$SCRIPTS/llama_peer.sh" path "$2")" "$3" ;;
  *) echo "usage: openvino_peer.sh build | serve FORMAT PORT" >&2; exit 2 ;;
esac
