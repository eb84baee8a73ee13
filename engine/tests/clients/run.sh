#!/bin/bash
# Runs the official OpenAI client against the engine that `cargo build --workspace` made.
set -euo pipefail
source "$(dirname "$0")/../../../scripts/common.sh"
cd "$REPO"
INFLIGHT_ENGINE=$(binaries dev)/inflight-engine
export INFLIGHT_ENGINE NO_PROXY=127.0.0.1

conda_tools python python=3.12 pip
python -m pip install --quiet --root-user-action ignore openai==3.76.1 jsonschema==4.25.1
python -B -m unittest discover --verbose --start-directory engine/tests/clients
