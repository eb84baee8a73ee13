# shellcheck shell=bash
# The kind driver of cluster.sh. kind writes its context to $KUBECONFIG, which is the cluster's own file.

KIND_NAME=inflight-test

kind_tool() {
  have kind || conda_tools kind kubernetes-kind=0.31.0
  kind "$@" --name "$KIND_NAME"
}

cluster_running() {
  [ -e "$KUBECONFIG" ] && [ "$(docker inspect -f '{{.State.Running}}' "$KIND_NAME-control-plane" 2>/dev/null)" = true ]
}

cluster_start() {
  cat >"$STATE/kind.yaml" <<END
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
nodes:
  - role: control-plane
    extraMounts: [{hostPath: "$MODELS", containerPath: "$MODELS"}]
END
  kind_tool create cluster --config "$STATE/kind.yaml" --wait 3m
}

cluster_stop() { kind_tool delete cluster; }
cluster_load() { kind_tool load image-archive "$1"; }
cluster_exec() { exec "$@"; }

cluster_cert() {
  local name=apiserver-kubelet-client
  [ "$1" = admin ] || name=front-proxy-client
  docker exec "$KIND_NAME-control-plane" cat "/etc/kubernetes/pki/$name".{crt,key}
}
