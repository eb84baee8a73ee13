#!/bin/bash
# Builds the stand-in driver, and names it libcuda.so in a folder of its own. Cargo puts its own output folder on the
# library path, where that name would hide a real driver.
set -euo pipefail
source "$(dirname "$0")/../../scripts/common.sh"
cd "$REPO"
cargo build --locked --workspace
folder=$(binaries emulator)
mkdir -p "$folder"
ln -sf ../debug/libinflight_emulator.so "$folder/libcuda.so"
