# docs/development.md describes these targets.
.PHONY: demo tutorial test test-upgrade fuzz lint cluster bench bench-cluster crds docs ptx emulator gpu-bundle gpu-check
.NOTPARALLEL:

demo:
	e2e/demo.sh

tutorial:
	e2e/tutorial.sh

test: lint emulator
	INFLIGHT_EMULATOR_DEFER=1 kernels/emulator/with.sh cargo test --locked --workspace
	kernels/arm64.sh
	engine/tests/clients/run.sh
	engine/tests/buckets/run.sh
	INFLIGHT_EMULATOR_DEFER=1 kernels/emulator/with.sh engine/tests/transformers/run.sh
	kernels/gpu-check/rehearsal/run.sh
	e2e/test.sh

test-upgrade:
	e2e/upgrade.sh

fuzz:
	fuzz/run.sh

lint:
	scripts/lint.sh

cluster:
	e2e/deploy.sh release

bench:
	e2e/bench.sh $(if $(PEERS),throughput $(PEERS),engine)

bench-cluster:
	e2e/bench.sh cluster

crds: docs
	INFLIGHT_WRITE_CRDS=1 cargo test --workspace --test generated
	scripts/manifest.sh >deploy/inflight.yaml

docs:
	INFLIGHT_WRITE_DOCS=1 cargo test --workspace --tests the_reference_is_current
	scripts/chart-values.sh >docs/reference/chart-values.md

ptx:
	kernels/ptx.sh write

emulator:
	kernels/emulator/build.sh

gpu-bundle:
	kernels/gpu-check/bundle.sh

gpu-check:
	bundle=$$(kernels/gpu-check/bundle.sh) && "$$bundle/run.sh"
