#!/usr/bin/env bash
# Measures the engine beside llama.cpp on the same model, threads and work, and then /load under pressure.
# Run it on an otherwise idle machine.
#
#   run.sh [NAME=URL ...] [--rounds N] [--workloads A,B]
#
# With NAME=URL the peers are those OpenAI-compatible servers, and llama.cpp is left out.
set -euo pipefail
HERE=$(cd "$(dirname "$0")" && pwd)
MODEL=HuggingFaceTB/SmolLM2-135M-Instruct
ENGINE=${CARGO_TARGET_DIR:-$HERE/../../target}/release/inflight-engine
LOGS=$(mktemp -d)
servers=() started=()
trap 'kill "${started[@]}" 2>/dev/null; wait; rm -rf "$LOGS"' EXIT

start() { # NAME PORT COMMAND...
  local name=$1 url=http://127.0.0.1:$2
  "${@:3}" >"$LOGS/$name" 2>&1 &
  started+=($!)
  until curl -fs --noproxy '*' -o /dev/null "$url/health"; do
    kill -0 $! 2>/dev/null || { cat "$LOGS/$name" >&2; exit 1; }
    sleep 0.2
  done
  servers+=("$name=$url")
}

cargo build --locked --release --workspace --bin inflight-engine --manifest-path "$HERE/../../Cargo.toml"
start inflight 18000 "$ENGINE" serve "$MODEL" --device cpu --host 127.0.0.1 --port 18000
if [[ ${1:-} != [!-]*=* ]]; then
  "$HERE/llama_peer.sh" build
  start llama.cpp-F16 18080 "$HERE/llama_peer.sh" serve F16 18080
fi
python3 "$HERE/serve_bench.py" "${servers[@]}" "$@"
python3 "$HERE/load_bench.py" 18000 "${started[0]}"
