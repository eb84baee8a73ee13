# shellcheck shell=bash
# The steps by which the scripts in e2e/ fill the throwaway cluster.
source "$(dirname "${BASH_SOURCE[0]}")/settings.sh"

MODEL=HuggingFaceTB/SmolLM2-135M-Instruct

in_cluster() { "$REPO/e2e/cluster.sh" exec "$@"; }

# build_profile PROFILE
build_profile() {
  if [ "$1" = dev ]; then
    "$REPO/kernels/emulator/build.sh" # builds the whole workspace, and the stand-in driver that a cluster test mounts
  else
    build_workspace --profile "$1"
  fi
}

# fetch_model BINARIES [MODEL]
fetch_model() {
  local model=${2:-$MODEL}
  say "fetching $model"
  HF_HOME=$MODELS HF_HUB_CACHE=$MODELS/hub "$1/inflight-engine" download "$model" >/dev/null
  chmod a+rx "$MODELS"
  chmod -R a+rX "$MODELS/hub"
}

# create_claim NAME NODE_FOLDER
create_claim() {
  in_cluster kubectl apply --filename - <<END
apiVersion: v1
kind: PersistentVolume
metadata: {name: $1}
spec: {capacity: {storage: 10Gi}, accessModes: [ReadWriteMany], hostPath: {path: "$2", type: DirectoryOrCreate}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: $1, namespace: default}
spec: {volumeName: $1, storageClassName: "", accessModes: [ReadWriteMany], resources: {requests: {storage: 10Gi}}}
END
}

prepare_cluster() {
  in_cluster kubectl apply --filename - <<END
apiVersion: v1
kind: Namespace
metadata: {name: inflight-system, labels: {pod-security.kubernetes.io/enforce: restricted}}
END
  create_claim models "$MODELS"
  # What pods write belongs to their user, and could not be removed from the host. The node's /var/lib goes with it.
  create_claim scratch /var/lib/inflight-scratch
}

# Until then, the first pod would be reported as unschedulable.
await_claims() { in_cluster kubectl wait --for=jsonpath='{.status.phase}'=Bound --timeout=2m pvc/models pvc/scratch; }

# install_chart CHART IMAGE_TAG [HELM_FLAG...]
install_chart() {
  in_cluster helm upgrade --install inflight "$1" --namespace inflight-system \
    --wait --hide-notes --set customMetrics.enabled=true \
    --set "operator.image.repository=localhost/inflight-operator,operator.image.tag=$2" \
    --set "engine.image.repository=localhost/inflight-engine,engine.image.tag=$2" "${@:3}"
}

start_outside_pod() {
  in_cluster kubectl replace --force --filename "$REPO/e2e/tests/cluster/outside.yaml"
  in_cluster kubectl wait --for=condition=Ready --timeout=3m pod/outside
}

# start_cluster PROFILE: builds the workspace, and leaves a cluster up that has its images and the model, but no release.
start_cluster() {
  local built
  check_driver
  build_profile "$1"
  built=$(binaries "$1")
  fetch_model "$built"
  "$REPO/e2e/cluster.sh" up
  "$REPO/e2e/images.sh" "$built"
  prepare_cluster
}

deploy_chart() {
  say "installing the chart"
  # The tag never changes, so on a cluster that was already up the pods must be renewed.
  in_cluster kubectl delete pods --all --namespace inflight-system
  install_chart "$REPO/charts/inflight" dev --force-conflicts
  await_claims
}

# in_tutorial PROFILE CMD...: runs CMD with what docs/tutorial.md expects, on a cluster from start_cluster.
in_tutorial() {
  in_cluster helm uninstall inflight --namespace inflight-system --ignore-not-found --wait
  await_claims >/dev/null
  PATH=$(binaries "$1"):$PATH REGISTRY=localhost TAG=dev in_cluster "${@:2}"
}

# check_tutorial PROFILE: runs the tutorial's `sh` blocks, in one shell that stops at the first failure.
check_tutorial() {
  local commands
  say "following docs/tutorial.md"
  commands=$(awk '/^```/ { is_shell = ($0 == "```sh"); next } is_shell' "$REPO/docs/tutorial.md")
  [[ $commands == *"helm install"* ]] || die "found no commands in docs/tutorial.md"
  # timeout makes a process group for them, so `kill 0` ends just what they have left in the background.
  in_tutorial "$1" timeout 15m bash -euxo pipefail -c "trap 'trap : TERM; kill 0' EXIT; $commands" </dev/null
  in_cluster kubectl wait --for=delete --timeout=2m pods --selector inflight.dev/deployment=chat
}
