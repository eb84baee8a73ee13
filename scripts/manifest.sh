#!/bin/bash
# manifest.sh [HELM_FLAG...]: prints the chart as one file for `kubectl apply`.
set -euo pipefail
source "$(dirname "$0")/common.sh"
have helm || kubernetes_clients

cat <<END
# Generated from charts/inflight by \`make crds\`. Do not edit.
# To remove the operator: kubectl delete -l app.kubernetes.io/name=inflight -f THIS_FILE
# Without that label the definitions go too, and every model with them.
apiVersion: v1
kind: Namespace
metadata:
  name: inflight-system
  labels: {pod-security.kubernetes.io/enforce: restricted}
END
helm template inflight "$REPO/charts/inflight" --namespace inflight-system "$@" |
  sed '/^# Source: /d; /app.kubernetes.io\/managed-by: Helm$/d; /^$/d'
