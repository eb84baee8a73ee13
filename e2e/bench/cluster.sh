#!/bin/bash
# cluster.sh [BENCHMARK...]: measures the operator and the gateway on the throwaway cluster, on an otherwise idle machine.
set -euo pipefail
source "$(dirname "$0")/../cluster/settings.sh"
cd "$REPO"
[ "$(driver)" = embedded ] || die "these benchmarks call Services from the node, which only the embedded cluster allows"

# At its default rate the controller manager would take minutes to make the largest benchmark's pods.
export KCM_FLAGS=${KCM_FLAGS:---kube-api-qps=200 --kube-api-burst=400}
borrow_cluster
e2e/deploy.sh release
e2e/cluster.sh exec "$(binaries release)/inflight-bench" "$@"
