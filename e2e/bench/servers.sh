# shellcheck shell=bash
# Sourced by the benchmarks that run servers on this machine. The servers stop when the script ends.
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/common.sh"

ENGINE=$(binaries release)/inflight-engine
export ENGINE_PORT=18000
WORK=$(mktemp -d)
servers=() # NAME=URL
server_pids=()
trap 'stop_servers; rm -rf "$WORK"' EXIT

# start_server NAME PORT COMMAND...: returns once it is healthy.
start_server() {
  local name=$1 url=http://127.0.0.1:$2
  ! curl -s --noproxy '*' -o /dev/null "$url" || die "something already answers at $url"
  "${@:3}" >"$WORK/$name.log" 2>&1 &
  local pid=$!
  server_pids+=("$pid")
  until curl -fs --noproxy '*' -o /dev/null "$url/health"; do
    kill -0 "$pid" 2>/dev/null || die "$name did not start: $(cat "$WORK/$name.log")"
    sleep 0.2
  done
  servers+=("$name=$url")
}

# start_engine NAME PORT [FLAG...]
start_engine() {
  start_server "$1" "$2" "$ENGINE" serve "$MODEL" --device cpu --host 127.0.0.1 --port "$2" "${@:3}"
}

stop_servers() {
  kill "${server_pids[@]}" 2>/dev/null || true
  wait
  servers=()
  server_pids=()
}
