#!/bin/bash
# Every static check, the quickest first.
set -euo pipefail
source "$(dirname "$0")/common.sh"
cd "$REPO"

files() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

# In a subshell, to keep this environment's Python and libraries away from cargo.
(
  kubernetes_clients
  conda_tools linters shellcheck=0.11.0 ruff=0.16.9 mypy=2.3.0 actionlint=1.7.12
  say shellcheck
  files '*.sh' .ci/run | xargs -0 shellcheck --external-sources --source-path=SCRIPTDIR
  say ruff
  files '*.py' | xargs -0 -r ruff check
  files '*.py' | xargs -0 -r ruff format --check
  say mypy
  # Tests import torch and the API clients, which are not installed here.
  files '*.py' ':!engine/tests' ':!e2e/tests' | xargs -0 -r mypy --strict
  say helm lint
  helm lint --strict charts/inflight
  scripts/manifest.sh | cmp -s - deploy/inflight.yaml || die "deploy/inflight.yaml is out of date: run 'make crds'"
  say docs
  documentation_tools
  scripts/chart-values.sh | cmp -s - docs/reference/chart-values.md ||
    die "docs/reference/chart-values.md is out of date: run 'make docs'"
  files '*.md' | xargs -0 lychee --offline --include-fragments --no-progress
  say actionlint
  actionlint
  say promtool
  prometheus_tools
  promtool test rules e2e/monitoring/alerts_test.yaml
)
kernels/ptx.sh check
say rustfmt
cargo fmt --all --check
# cargo does not find the modules that a macro declares.
rustfmt --edition 2024 --check engine/src/model/families/*.rs
say clippy
cargo clippy --locked --workspace --all-targets -- --deny warnings
