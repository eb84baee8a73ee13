#!/bin/bash
# test.sh [FILTER...]: runs the cluster tests on a cluster that runs the current code. With no filter, the tutorial too.
set -euo pipefail
source "$(dirname "$0")/cluster/steps.sh"
cd "$REPO"

# An HPA then acts in seconds. On a cluster without this flag the same tests take longer.
export KCM_FLAGS=${KCM_FLAGS:---horizontal-pod-autoscaler-sync-period=2s}
remove_new_cluster_on_exit
conda_tools prometheus prometheus=2.34.0
start_cluster dev
(($#)) || check_tutorial dev
deploy_chart
# Pods get what they need from the node's folder of models.
install -m 755 "$(command -v prometheus)" "$MODELS"
fetch_model "$(binaries dev)" sentence-transformers/all-MiniLM-L6-v2
rm -rf "$MODELS/tiny"
cp -r engine/tests/data/tiny/qwen2 "$MODELS/tiny"
cp engine/tests/data/tiny/tokenizer.json "$MODELS/tiny"
cp -r engine/tests/data/adapters "$MODELS/tiny"
chmod -R a+rX "$MODELS/tiny"
start_outside_pod
# In a subshell, to keep that environment's libraries away from cargo.
INFLIGHT_PYTHON=$(python_clients && command -v python)
export INFLIGHT_PYTHON
# Built out here, since the embedded cluster's network has no route to a registry.
cargo test --locked --workspace --test cluster --no-run
if ! e2e/cluster.sh exec cargo test --frozen --workspace --test cluster -- --ignored --test-threads 64 "$@"; then
  e2e/cluster.sh exec kubectl get inferencedeployments,inferencegateways,enginepools,pods --all-namespaces
  e2e/cluster.sh exec kubectl logs --namespace inflight-system deployment/inflight-operator --tail 50
  exit 1
fi
