#!/bin/bash
# Runs the CPU kernels' tests for arm64 under qemu-user, or natively on an arm64 machine. It says nothing about speed.
#
#   arm64.sh [FILTER...]
set -euo pipefail
source "$(dirname "$0")/../scripts/common.sh"
cd "$REPO"
(($#)) || set -- cpu::

if [ "$(uname -m)" != x86_64 ]; then
  exec cargo test --locked -p inflight-kernels --test conformance -- "$@"
fi
debian_tools qemu-aarch64:qemu-user aarch64-linux-gnu-gcc:crossbuild-essential-arm64
# Not every Rust comes with rustup, or can add a target. conda-forge has both, and the kernels build with this version.
conda_tools arm64 rust=1.94.0 rust-std-aarch64-unknown-linux-gnu=1.94.0
export CARGO_TARGET_DIR=$REPO/target/arm64
export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
# The oldest core that clouds rent, so that no newer instruction goes unnoticed.
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu"
cargo test --locked --ignore-rust-version --target aarch64-unknown-linux-gnu -p inflight-kernels --test conformance -- \
  --skip narrow_cpu --skip portable_cpu --skip bf16_cpu "$@"
