#!/bin/bash
# deploy.sh PROFILE: builds the workspace, and leaves the throwaway cluster running that build, with the model cached.
set -euo pipefail
source "$(dirname "$0")/cluster/steps.sh"
cd "$REPO"

start_cluster "$1"
deploy_chart
