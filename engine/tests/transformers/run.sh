#!/bin/bash
# Compares the engine that `cargo build --workspace` made with transformers, huggingface_hub, peft,
# compressed-tensors and sentence-transformers, mostly on folders that the tests build.
# Arguments go to unittest, as in `run.sh -k tied`.
set -euo pipefail
source "$(dirname "$0")/../../../scripts/common.sh"
cd "$REPO"
INFLIGHT_ENGINE=$(binaries dev)/inflight-engine
export INFLIGHT_ENGINE NO_PROXY=127.0.0.1

# PyPI's torch brings gigabytes of CUDA libraries.
conda_tools transformers python=3.12 pip 'pytorch=2.13.0=cpu_generic*'
python -m pip install --quiet --root-user-action ignore transformers==5.27.1 huggingface_hub==2.8.0 jinja2==3.1.6 \
  peft==0.22.0 accelerate==1.16.0 compressed-tensors==0.21.0 sentence-transformers==6.3.0
python -B -m unittest discover --verbose --start-directory engine/tests/transformers "$@"
