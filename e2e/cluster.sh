#!/bin/bash
# A throwaway Kubernetes with a kubeconfig of its own: kind where Docker runs, or else an embedded cluster.
#
#   cluster.sh up          start it, unless it is running
#   cluster.sh running     succeed if it is running
#   cluster.sh exec CMD... run CMD against it, with kubectl and helm on PATH
#   cluster.sh load TAR    import an image archive
#   cluster.sh cert WHO    print the client certificate and key of front-proxy or of admin
#   cluster.sh down        remove it
set -euo pipefail
source "$(dirname "$0")/cluster/settings.sh"

case ${1:-} in
  up | running | exec | load | cert | down) ;;
  *) sed -n '2,9s/^# \?//p' "$0" >&2; exit 2 ;;
esac

DRIVER=$(driver)
case $DRIVER in
  kind) source "$REPO/e2e/cluster/kind.sh" ;;
  embedded) source "$REPO/e2e/cluster/embedded.sh" ;;
  *) die "INFLIGHT_CLUSTER_DRIVER is $DRIVER: use kind or embedded" ;;
esac

down() {
  [ -d "$STATE" ] || return 0
  cluster_stop
  rm -rf --one-file-system "$STATE"
  say "the cluster is gone"
}

up() {
  ! cluster_running || return 0
  down
  kubernetes_clients
  mkdir -p "$CLUSTER" "$MODELS"
  mkdir -m 700 "$STATE"
  echo "$DRIVER" >"$STATE/driver"
  say "starting Kubernetes ($DRIVER)"
  trap down EXIT
  cluster_start
  await "the default service account" "$0" exec kubectl get serviceaccount default
  trap - EXIT
}

command=$1
shift
case $command in
  up) up ;;
  down) down ;;
  running) cluster_running ;;
  *)
    cluster_running || die "the cluster is not running: start it with 'make cluster'"
    kubernetes_clients
    "cluster_$command" "$@"
    ;;
esac
