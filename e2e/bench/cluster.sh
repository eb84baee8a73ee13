#!/bin/bash
# cluster.sh [BENCHMARK...]: measures the operator and the gateway on the throwaway cluster, on an otherwise idle machine.
set -euo pipefail
source "$(dirname "$0")/../cluster/settings.sh"
cd "$REPO"
[ "$(driver)" = embedded ] || die "these benchmarks call Services from the node, which only the embedded cluster allows"

benchmarks=("$@")
(($#)) || benchmarks=(overhead streams step wake failover scale-up chats fleet replay)
bench=$(binaries release)/inflight-bench
cargo build --locked --release --workspace

# At its default rate the controller manager would take minutes to make the largest benchmark's pods.
export KCM_FLAGS=${KCM_FLAGS:---kube-api-qps=200 --kube-api-burst=400}
borrow_cluster
deployed=
for benchmark in "${benchmarks[@]}"; do
  if [[ $benchmark == overhead || $benchmark == streams ]]; then
    # These need no cluster, and one that runs on the same cores would be most of their p99.
    "$bench" "$benchmark"
  else
    [ -n "$deployed" ] || e2e/deploy.sh release
    deployed=yes
    e2e/cluster.sh exec "$bench" "$benchmark"
  fi
done
