#!/bin/bash
# Prints the reference of the chart's values, from the comments in its values.yaml. Fails if a value has none.
set -euo pipefail
source "$(dirname "$0")/common.sh"
documentation_tools
page=$(helm-docs --chart-search-root "$REPO/charts" --template-files "$REPO/scripts/chart-values.md.gotmpl" \
  --sort-values-order file --log-level warning --dry-run --skip-version-footer 2>&1) || die "$page"
# It exits with 0 even if the template fails.
! grep 'level=' <<<"$page" >&2 || die "helm-docs could not make the page"
echo "$page"
