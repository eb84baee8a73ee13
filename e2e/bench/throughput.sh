#!/bin/bash
# Measures the engine beside llama.cpp and OpenVINO on the same model, threads and work, and writes a table and a chart.
#
#   e2e/bench.sh throughput [NAME=URL...] [--out FOLDER] [--precisions 16-bit,int8,int4] [--rounds N] [--workloads A,B]
#
# With NAME=URL the peers are those OpenAI-compatible servers, which must serve the same model, and those two are left out.
# The engine runs with --dtype bfloat16, and once more without it, as "inflight-f32".
set -euo pipefail
source "$(dirname "$0")/servers.sh"
SCRIPTS=$REPO/e2e/bench
F32_PORT=18001
LLAMA_PORT=18080
LLAMA_BF16_PORT=18081
OPENVINO_PORT=18082
declare -A QUANTIZATION=([16-bit]=none [int8]=int8 [int4]=int4)
declare -A GGUF_FORMAT=([16-bit]=F16 [int8]=Q8_0 [int4]=Q4_0)
# The warm-up fills a cache of 4,096 tokens. The rounds then reuse its memory, as the peers do and as any engine does in time.
SMALL_CACHE=(--max-model-len 2048 --num-gpu-blocks-override 256)

out=$REPO/docs/speed
precisions=(16-bit int8 int4)
peers=()
client_flags=()
while (($#)); do
  case $1 in
    --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}"; continue ;;
    --out) out=${2:?--out needs a folder}; shift ;;
    --precisions) IFS=, read -ra precisions <<<"${2:?--precisions needs a list}"; shift ;;
    [!-]*=*) peers+=("$1") ;;
    *) client_flags+=("$1") ;;
  esac
  shift
done
for precision in "${precisions[@]}"; do
  [ -n "${QUANTIZATION[$precision]:-}" ] || die "there is no precision '$precision': use 16-bit, int8 or int4"
done

build_workspace --release
# The dev profile optimises the kernels too, and a release example would build the dependencies a second time.
build_workspace --example peaks
if ((${#peers[@]} == 0)); then
  "$SCRIPTS/llama_peer.sh" build
  "$SCRIPTS/openvino_peer.sh" build
fi
model_folder=$("$ENGINE" download "$MODEL")

measure_peaks() { "$(binaries dev)/examples/peaks" >"$WORK/peaks-$1.json"; }
measure_peaks start
for precision in "${precisions[@]}"; do
  say "$precision"
  start_engine inflight $ENGINE_PORT --quantization "${QUANTIZATION[$precision]}" --dtype bfloat16 "${SMALL_CACHE[@]}"
  start_engine inflight-f32 $F32_PORT --quantization "${QUANTIZATION[$precision]}" "${SMALL_CACHE[@]}"
  if ((${#peers[@]} == 0)); then
    format=${GGUF_FORMAT[$precision]}
    start_server llama.cpp $LLAMA_PORT "$SCRIPTS/llama_peer.sh" serve "$format" $LLAMA_PORT
    if [ "$format" = F16 ] && grep -q avx512_bf16 /proc/cpuinfo; then
      start_server llama.cpp-bf16 $LLAMA_BF16_PORT "$SCRIPTS/llama_peer.sh" serve BF16 $LLAMA_BF16_PORT
    fi
    start_server OpenVINO $OPENVINO_PORT "$SCRIPTS/openvino_peer.sh" serve "$format" $OPENVINO_PORT
  fi
  python3 "$SCRIPTS/serve_bench.py" "${servers[@]}" "${peers[@]}" "${client_flags[@]}" --json "$WORK/$precision.json"
  stop_servers
  measure_peaks "$precision"
done
python3 "$SCRIPTS/report.py" "$MODEL" "$model_folder/config.json" "$WORK" "$out" "${precisions[@]}"
