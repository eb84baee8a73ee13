#!/usr/bin/env bash
# Measures the engine beside llama.cpp on the same model, threads and work, and writes docs/speed/. Then it measures
# start-up, memory, stalls and /load. Run it on an otherwise idle machine.
#
#   [MODEL=ID] run.sh [NAME=URL ...] [--rounds N] [--workloads A,B]
#
# With NAME=URL the peers are those OpenAI-compatible servers, which must serve the same model, and llama.cpp is left out.
# With any argument it stops after the comparison.
set -euo pipefail
source "$(dirname "$0")/../../scripts/common.sh"
cd "$REPO"
export MODEL=${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct} PYTHONDONTWRITEBYTECODE=1
ENGINE=$(binaries release)/inflight-engine
WORK=$(mktemp -d)
servers=() started=()
trap 'stop; rm -rf "$WORK"' EXIT

start() { # NAME PORT COMMAND...
  local name=$1 url=http://127.0.0.1:$2
  ! curl -s --noproxy '*' -o /dev/null "$url" || die "something already answers at $url"
  "${@:3}" >"$WORK/$name.log" 2>&1 &
  started+=($!)
  until curl -fs --noproxy '*' -o /dev/null "$url/health"; do
    kill -0 $! 2>/dev/null || die "$name did not start: $(cat "$WORK/$name.log")"
    sleep 0.2
  done
  servers+=("$name=$url")
}

stop() {
  kill "${started[@]}" 2>/dev/null || true
  wait
  servers=() started=()
}

start_engine() { start inflight 18000 "$ENGINE" serve "$MODEL" --device cpu --host 127.0.0.1 --port 18000 "$@"; }

compare() { # PRECISION QUANTIZATION LLAMA_FORMAT ARGUMENT...
  start_engine --quantization "$2"
  [[ ${4:-} == [!-]*=* ]] || start "llama.cpp-$3" 18080 e2e/bench/llama_peer.sh serve "$3" 18080
  python3 e2e/bench/serve_bench.py "${servers[@]}" "${@:4}" --json "$WORK/$1.json"
  stop
}

cargo build --locked --release --workspace
# Optimised in the test profile too, and that needs no second build of the release's dependencies.
cargo build --locked --workspace --example peaks
[[ ${1:-} == [!-]*=* ]] || e2e/bench/llama_peer.sh build
folder=$("$ENGINE" download "$MODEL")

"$(binaries dev)/examples/peaks" >"$WORK/peaks.json"
compare 16-bit none F16 "$@"
compare int8 int8 Q8_0 "$@"
python3 e2e/bench/report.py "$MODEL" "$folder/config.json" "$WORK" docs/speed
(($# == 0)) || exit 0

python3 e2e/bench/engine_bench.py "$ENGINE" "$MODEL"
start_engine
python3 e2e/bench/load_bench.py 18000 "${started[0]}"
