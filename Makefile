# docs/development.md describes these targets.
.PHONY: demo test lint cluster bench crds
.NOTPARALLEL:

demo:
	e2e/demo.sh

test: lint
	cargo test --locked --workspace
	e2e/test.sh

lint:
	scripts/lint.sh

cluster:
	e2e/deploy.sh release

bench:
	e2e/bench/run.sh

crds:
	INFLIGHT_WRITE_CRDS=1 cargo test --workspace --test generated
