#!/bin/bash
# Installs the peers, and runs embeddings_bench.py with these arguments.
set -euo pipefail
source "$(dirname "$0")/../../scripts/common.sh"

build_workspace --release
conda_tools embedding-peers python=3.12 pip 'pytorch=2.13.0=cpu_mkl*'
python -m pip install --quiet --root-user-action ignore transformers==5.27.1 sentence-transformers==6.3.0 \
  onnxruntime==1.32.0 onnx==1.24.0
python "$REPO/e2e/bench/embeddings_bench.py" "$(binaries release)/inflight-engine" "$@"
