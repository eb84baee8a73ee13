#!/bin/bash
# test.sh [FILTER...]: runs the cluster tests on a cluster that runs the current code.
set -euo pipefail
source "$(dirname "$0")/cluster/settings.sh"
cd "$REPO"

borrow_cluster
kernels/emulator/build.sh
e2e/deploy.sh dev
# Built out here, since the embedded cluster's network has no route to a registry.
cargo test --locked --workspace --test cluster --no-run
if ! e2e/cluster.sh exec cargo test --frozen --workspace --test cluster -- --ignored --test-threads 4 "$@"; then
  e2e/cluster.sh exec kubectl get inferencedeployments,pods --all-namespaces
  e2e/cluster.sh exec kubectl logs --namespace inflight-system deployment/inflight-operator --tail 50
  exit 1
fi
