#!/bin/bash
# Runs the official clients, and frameworks built on them, against the engine and the gateway that
# `cargo build --workspace` made. Arguments go to unittest, as in `run.sh -k Agents`.
set -euo pipefail
source "$(dirname "$0")/../../../scripts/common.sh"
cd "$REPO"
INFLIGHT_ENGINE=$(binaries dev)/inflight-engine
INFLIGHT_OPERATOR=$(binaries dev)/inflight-operator
export INFLIGHT_ENGINE INFLIGHT_OPERATOR NO_PROXY=127.0.0.1

python_clients

# Two defaults would leave this machine: the Agents SDK sends traces to OpenAI, and LangChain downloads OpenAI's
# vocabulary. The engine's tiktoken crate has the same file, which the cache keeps under the hash of its address.
export OPENAI_AGENTS_DISABLE_TRACING=true TIKTOKEN_CACHE_DIR=$INFLIGHT_CACHE/tiktoken
crate=$(cargo metadata --locked --format-version 1 --filter-platform host-tuple | grep -o '[^"]*/tiktoken-rs-[^/"]*/Cargo.toml')
hash=$(printf %s https://openaipublic.blob.core.windows.net/encodings/cl100k_base.tiktoken | sha1sum)
mkdir -p "$TIKTOKEN_CACHE_DIR"
cp "$(dirname "$crate")/assets/cl100k_base.tiktoken" "$TIKTOKEN_CACHE_DIR/${hash%% *}"

python -B -m unittest discover --verbose --start-directory engine/tests/clients "$@"
