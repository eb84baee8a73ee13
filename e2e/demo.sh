#!/bin/bash
# Brings up a cluster, serves a real model on it, and shows replicas follow a burst of requests.
# Two models then trade the engines of a pool, and a stream outlives its engine.
set -euo pipefail
source "$(dirname "$0")/cluster/steps.sh"
cd "$REPO"

show() {
  printf '\n$ %s\n' "$*"
  e2e/cluster.sh exec "$@"
}

remove_new_cluster_on_exit
e2e/deploy.sh release
show kubectl apply -f crds/examples/chat.yaml
show kubectl wait --for=condition=Ready --timeout=5m idep/chat
show kubectl get idep
e2e/cluster.sh exec "$(binaries release)/inflight-demo" burst
show kubectl events --for inferencedeployment/chat
show kubectl delete -f crds/examples/chat.yaml

fetch_model "$(binaries release)" HuggingFaceTB/SmolLM2-360M-Instruct
show kubectl apply -f crds/examples/two-models.yaml
show kubectl wait --for=condition=Ready --timeout=5m epool/engines idep/smol-135m idep/smol-360m
e2e/cluster.sh exec "$(binaries release)/inflight-demo" pool
show kubectl get epool,idep
show kubectl delete -f crds/examples/two-models.yaml
