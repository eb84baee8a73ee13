#!/bin/bash
# tutorial.sh [--check]: opens a shell for docs/tutorial.md on a throwaway cluster, or runs that page's commands there.
set -euo pipefail
source "$(dirname "$0")/cluster/steps.sh"
cd "$REPO"
[[ $* == "" || $* == --check ]] || die "usage: tutorial.sh [--check]"

remove_new_cluster_on_exit
start_cluster release
if [ "$*" = --check ]; then
  check_tutorial release
else
  say "this shell talks to the throwaway cluster: follow docs/tutorial.md, and then type exit"
  # Without the user's own start-up files, which could point KUBECONFIG at a real cluster. Without those, bash would
  # cut the user's history to its default length.
  in_tutorial release env PS1='tutorial$ ' HISTFILE="$STATE/history" bash --norc || true
fi
