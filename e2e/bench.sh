#!/bin/bash
# Runs benchmarks, on a release build. The machine should be otherwise idle. docs/performance.md has the results.
#
#   bench.sh list                     list the benchmarks
#   bench.sh NAME...                  run these benchmarks, or every benchmark of these groups
#   bench.sh NAME [--] ARGUMENT...    run one, with arguments; the first is a flag or has an = in it
#
# MODEL=ID chooses the model of the engine's benchmarks.
set -euo pipefail
source "$(dirname "$0")/cluster/settings.sh"
export MODEL=${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct} PYTHONDONTWRITEBYTECODE=1
SCRIPTS=$REPO/e2e/bench

# Each benchmark's name, its group, the function below that runs it, and what it measures. A group runs in this order.
BENCHMARKS='
throughput  engine   run_script      Tokens a second beside llama.cpp and OpenVINO, or other servers: [NAME=URL...] [--out FOLDER]
start-up    engine   run_start_up    Start-up, memory, stalls, the cost of a schema, and sharing cores: [--only PART...]
load        engine   run_script      /load with 2,000 open requests, and memory after 20,000 hang-ups
limits      engine   run_on_model    The worst request of each kind, under a memory cap and beside a stream: [--only TEXT]
formats     engine   run_on_model    Speed and memory of quantized checkpoints and of the FP8 cache, beside int8
speculation engine   run_on_model    Speed with n-gram drafts over that without, on an edit, a story and a full batch: [FLAG...]
adapters    engine   run_on_model    A batch over eight adapters beside one on the base model: [--quantization NAME]
embeddings  engine   run_script      Texts a second beside ONNX Runtime and sentence-transformers: [--texts N] [-- FLAG...]
perplexity  -        run_perplexity  Perplexity in each narrower format beside 16 bits, and in int4 beside llama.cpp: --text FILE
kernels     -        run_kernels     The CPU kernels, with criterion: [-- FILTER]
gpu         -        run_gpu         The CUDA kernels and whole steps, on a GPU: [--model FOLDER] [--filter TEXT]
policy      -        run_policy      The scaling policy beside the HPA and Knative, simulated: --traces FOLDER [--out FOLDER]
pool-simulation -    run_pools       Devices of a pool beside separate deployments, simulated: [--traces FOLDER] [--only NAME...] [--late TIME]
overhead    cluster  run_on_host     Time that the gateway adds to a request, beside other builds: [NAME=BINARY...]
streams     cluster  run_on_host     Memory and CPU of a gateway with 5,000 open streams: [NAME=BINARY...]
models      cluster  run_on_host     Memory of a shared gateway with 200 models and 5,000 open streams, and the time that it adds
shares      cluster  run_on_host     How teams with shares of 3 and 1 divide a full model, and how long a third waits
kills       cluster  run_on_host     Streams lost, and their pauses, with an engine killed every 2 s: [--streams N] [--at-once N] [--longest-prompt N]
journals    cluster  run_on_host     Throughput of an engine whose replies can be resumed, beside that when they cannot
swaps       cluster  run_on_host     Memory of an engine of a pool over 200 swaps: [--swaps N] [--models A B] [--tokens N] [--flags FLAGS]
step        cluster  run_in_cluster  Time from a burst to the full replica count
wake        cluster  run_in_cluster  Time from a request at zero pods to the scale write, and to its first token
turns       cluster  run_in_cluster  Time to an answer when two models at zero take turns on one device
pool-wake   cluster  run_in_cluster  Time from a request at zero to its first token, with a pool and with a new pod
pool-share  cluster  run_in_cluster  Requests lost, and their waits, with 12 resources on 4 engines: [--seconds N] [--seed N]
stalls      cluster  run_in_cluster  Time from a spec whose pod cannot start to the condition Stalled
mistakes    cluster  run_in_cluster  Requests lost to random edits, evictions and operator restarts: [--seconds N] [--seed N]
failover    cluster  run_in_cluster  Time from SIGKILL on the leading operator to the next scale write
scale-up    cluster  run_in_cluster  Time to first token while one pod becomes four, with and without the gateway
scale-down  cluster  run_in_cluster  Time until busy pods are gone, for several values of gateway.handOverAfterSeconds
chats       cluster  run_in_cluster  Prefix cache hits on four pods, with and without the gateway
fleet       cluster  run_in_cluster  One operator that follows 100 resources and 1,200 pods: [--settle-seconds N]
replay      cluster  run_in_cluster  The simulator beside real pods, on the same requests: [--gateway-pods N]
'

# Each of these takes the benchmark's name, and then its arguments.
run_script() { "$SCRIPTS/$1.sh" "${@:2}"; }

run_start_up() {
  build_workspace --release
  python3 "$SCRIPTS/engine_bench.py" "$RELEASE/inflight-engine" "$MODEL" "${@:2}"
}

run_on_model() {
  build_workspace --release
  python3 "$SCRIPTS/$1_bench.py" "$RELEASE/inflight-engine" "$MODEL" "${@:2}"
}

run_perplexity() {
  build_workspace --release
  python3 "$SCRIPTS/perplexity.py" "$RELEASE/inflight-engine" "$MODEL" "${@:2}"
}

run_kernels() { (cd "$REPO" && cargo bench --locked --workspace --bench cpu -- "${@:2}"); }

run_gpu() {
  build_workspace --release --example gpu_bench
  "$RELEASE/examples/gpu_bench" "${@:2}"
}

run_policy() {
  build_workspace --release
  python3 "$SCRIPTS/policy.py" "$RELEASE/inflight-operator" "${@:2}"
}

run_pools() {
  build_workspace --release
  python3 "$SCRIPTS/pool_simulation.py" "$RELEASE/inflight-operator" "${@:2}"
}

# These need no cluster, and come first in their group: a cluster on the same cores would be most of their p99.
run_on_host() {
  build_workspace --release
  "$RELEASE/inflight-bench" "$@"
}

is_deployed=false
run_in_cluster() {
  if ! $is_deployed; then
    # At its default rate the controller manager would take minutes to make the pods of `fleet`.
    export KCM_FLAGS=${KCM_FLAGS:---kube-api-qps=200 --kube-api-burst=400}
    remove_new_cluster_on_exit
    "$REPO/e2e/deploy.sh" release
    is_deployed=true
  fi
  "$REPO/e2e/cluster.sh" exec "$RELEASE/inflight-bench" "$@"
}

list() {
  local name group description
  printf '%-15s %-8s %s\n' NAME GROUP 'MEASURES: ARGUMENTS'
  while read -r name group _ description; do
    [ -z "$name" ] || printf '%-15s %-8s %s\n' "$name" "$group" "$description"
  done <<<"$BENCHMARKS"
}

usage() {
  sed -n '2,8s/^# \?//p' "$0"
  echo
  list
}

refuse() {
  echo "error: $*" >&2
  list >&2
  exit 2
}

# Adds the benchmark of this name, or those of this group, to `names` and `runners`.
names=() runners=()
select_benchmarks() {
  local name group runner count_before=${#names[@]}
  while read -r name group runner _; do
    if [[ -n $name && ($1 == "$name" || $1 == "$group") ]]; then
      names+=("$name")
      runners+=("$runner")
    fi
  done <<<"$BENCHMARKS"
  ((${#names[@]} > count_before)) || refuse "there is no benchmark or group named '$1'"
}

for argument; do
  case $argument in
    --) break ;;
    -h | --help) usage; exit ;;
  esac
done
case ${1:-} in
  '') usage >&2; exit 2 ;;
  list | --list) list; exit ;;
esac

while (($#)) && [[ $1 != -* && $1 != *=* ]]; do
  select_benchmarks "$1"
  shift
done
[ "${1:-}" != -- ] || shift
((${#names[@]})) || refuse "name a benchmark before its arguments"
(($# == 0 || ${#names[@]} == 1)) || refuse "arguments go to one benchmark, and these are several: ${names[*]}"
if [[ " ${runners[*]} " == *" run_in_cluster "* ]]; then
  cluster_driver=$(driver)
  [ "$cluster_driver" = embedded ] || die "these benchmarks call Services from the node, which only the embedded cluster allows"
fi

RELEASE=$(binaries release)
for index in "${!names[@]}"; do
  say "${names[index]}"
  "${runners[index]}" "${names[index]}" "$@"
done
