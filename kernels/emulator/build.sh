#!/bin/bash
# Builds the stand-in driver, and names it libcuda.so in a folder of its own. Cargo puts its own output folder on the
# library path, where that name would hide a real driver.
set -euo pipefail
source "$(dirname "$0")/../../scripts/common.sh"
cd "$REPO"
# With the tests, whose dependencies add features: without them Cargo would build much of the tree a second time.
cargo build --locked --workspace --all-targets
folder=$(binaries emulator)
mkdir -p "$folder"
ln -sf ../debug/libinflight_emulator.so "$folder/libcuda.so"
