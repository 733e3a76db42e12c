# `make help` lists the targets. Each one installs what it needs under ~/.cache/outrider, and is safe to run again.
SHELL := bash
.DEFAULT_GOAL := help

# The demo is the first thing that a newcomer waits for. It builds unoptimised, and starts its cluster meanwhile.
ifneq ($(filter demo,$(MAKECMDGOALS)),)
PROFILE ?= dev
endif
ifeq ($(MAKECMDGOALS),demo)
MAKEFLAGS += --jobs=3
# Cargo counts its own jobs.
unexport MAKEFLAGS
else
.NOTPARALLEL:
endif

CARGO ?= cargo
PROFILE ?= release
# More arguments for pytest, such as PYTEST="-x -k lockdown".
PYTEST ?=
# PGO=1 optimises a release build by a profile of typical traffic. That builds the sidecar twice, and needs rustup.
PGO ?=
# Where `make dist` says that the images are published.
REGISTRY ?=

# Programs are static, for FROM scratch images. Naming the target keeps that flag away from build scripts and macros.
CARGO_BUILD_TARGET ?= $(shell rustc -vV | sed -n 's/^host: //p')
CARGO_BUILD_TARGET := $(CARGO_BUILD_TARGET)
export CARGO CARGO_BUILD_TARGET PROFILE PGO
export CARGO_TARGET_$(shell tr a-z- A-Z_ <<<$(CARGO_BUILD_TARGET))_RUSTFLAGS := -C target-feature=+crt-static
export OUTRIDER_BIN := $(CURDIR)/target/$(CARGO_BUILD_TARGET)/$(patsubst dev,debug,$(PROFILE))/outrider
export PYTHONPATH := $(CURDIR)/e2e:$(CURDIR)/bench

# Puts the project's tools and its own kubeconfig in the environment.
WITH_TOOLS := . e2e/env.sh &&
# An example brings in the features of the tests' dependencies, so that the tests reuse this build.
CARGO_TARGETS := --bins $(if $(filter dev,$(PROFILE)),--examples)
CLUSTER_TESTS := e2e/tests/cluster
RUST_TESTS = $(CARGO) test --workspace --locked --no-fail-fast
LOCAL_TESTS = pytest --ignore $(CLUSTER_TESTS) -m 'not long' $(PYTEST)
POD_TESTS = pytest $(CLUSTER_TESTS) -m 'not long' --durations 10 $(PYTEST)

.PHONY: help demo demo-stage build programs guards images deploy down grafana dist
.PHONY: test lint test-rust test-together test-local test-cluster test-install faults soak fuzz bench bench-quick bench-smoke
.PHONY: bench-agree bench-startup test-platforms bench-scale bench-lockdown test-upgrade hot-code locks python test-long test-tools test-arm64
.PHONY: bench-archive test-models

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 15

demo: build demo-stage ## Guard Claude Code in a kind cluster, and show what it sent and what got through
	@$(WITH_TOOLS) python -m demo

demo-stage:
	@e2e/tools demo-agent
	@$(WITH_TOOLS) python -m demo --prepare

build: guards programs ## Build the programs

ifeq ($(PGO)$(PROFILE),1release)
programs: python
	bench/pgo/build
else
programs:
	$(CARGO) build --workspace --locked --profile $(PROFILE) $(CARGO_TARGETS)
endif

guards: ## Build the WASM guards into target/guards/
	guards/build

images: build ## Build the sidecar's and the operator's image; TAG= names them
	e2e/cluster engine
	images/build

deploy: build python ## Start the kind cluster if need be, and install this build in it
	@$(WITH_TOOLS) python -m harness.deploy

down: ## Delete the kind cluster
	e2e/cluster down

grafana: ## Bring up Grafana beside the demo
	@$(WITH_TOOLS) e2e/grafana

dist: build ## Package the programs, images, chart and guards into dist/
	REGISTRY=$(REGISTRY) images/package

test: lint test-together bench-smoke ## Run the lints and all tests but the long ones

# The cluster's tests mostly wait for pods, so the others run meanwhile.
test-together: test-tools deploy
	e2e/install-jaeger
	$(WITH_TOOLS) $(RUST_TESTS) --no-run
	$(WITH_TOOLS) { { $(LOCAL_TESTS); local=$$?; $(RUST_TESTS) && exit $$local; } >target/test-local.log 2>&1 & } && \
		$(POD_TESTS); cluster=$$?; wait $$!; others=$$?; cat target/test-local.log; exit $$((cluster | others))

lint: python ## Check formatting, lints, types, the workflow and the licences
	e2e/tools lint kube
	$(CARGO) fmt --all --check
	@# A macro declares these modules, so `cargo fmt` does not find them.
	rustfmt --check --edition 2024 sidecar/inspect/src/protocol/*/mod.rs
	$(WITH_TOOLS) ruff format --check && ruff check && mypy
	$(WITH_TOOLS) git grep -lzE --untracked '^(#!.*[/ ](ba)?sh|# shellcheck shell=.*)$$' -- ':!*.md' ':!*.rs' ':!*.py' | \
		xargs -0 shellcheck --external-sources
	$(WITH_TOOLS) actionlint && helm lint --quiet charts/outrider
	$(CARGO) fetch --locked
	$(WITH_TOOLS) cargo-deny --frozen check --hide-inclusion-graph licenses bans sources
	$(CARGO) clippy --workspace --locked --all-targets -- -D warnings
	guards/build check

test-rust: guards ## Run the unit and property tests
	e2e/tools system
	$(WITH_TOOLS) $(RUST_TESTS)

test-local: build test-tools ## Run real clients and agents, Prometheus and Jaeger against the programs, with no cluster
	e2e/install-jaeger
	$(WITH_TOOLS) $(LOCAL_TESTS)

test-cluster: test-tools deploy ## Run the tests in the kind cluster
	$(WITH_TOOLS) $(POD_TESTS)

test-long: test-arm64 test-platforms test-upgrade test-install test-models faults soak ## Run the long tests: the next seven

test-arm64: ## Test the detectors' NEON code under qemu-user (needs rustup)
	e2e/tools emulator
	rustup target add aarch64-unknown-linux-musl
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_MUSL_LINKER=rust-lld CARGO_TARGET_AARCH64_UNKNOWN_LINUX_MUSL_RUNNER=qemu-aarch64 \
		$(CARGO) test --locked --package outrider-native --target aarch64-unknown-linux-musl

test-platforms: test-tools deploy ## Run Chromium in a pod, and admission under an API server with stricter settings
	$(WITH_TOOLS) pytest $(CLUSTER_TESTS)/test_platforms.py $(PYTEST)

test-upgrade: test-tools deploy ## Lock down a sidecar of the last release, built from git, under this operator
	$(WITH_TOOLS) pytest $(CLUSTER_TESTS)/test_lockdown.py -m long $(PYTEST)

test-install: ## Check that `cargo install --git` gives working programs (a cold build)
	e2e/check-cargo-install

test-models: build python ## Run remote guards against Presidio's analyzer and a real classifier (downloads models)
	e2e/tools models
	$(WITH_TOOLS) pytest e2e/tests/models $(PYTEST)

faults: test-tools deploy ## Break things in the cluster under load, at full length
	$(WITH_TOOLS) OUTRIDER_FULL_FAULTS=1 pytest $(CLUSTER_TESTS)/test_faults.py $(PYTEST)

soak: test-tools deploy ## Watch memory and descriptors under 15 minutes of load, and keep a quiet call open for 10
	$(WITH_TOOLS) pytest $(CLUSTER_TESTS)/test_soak.py -s $(PYTEST)
	$(WITH_TOOLS) pytest --ignore $(CLUSTER_TESTS) --ignore e2e/tests/models -m long $(PYTEST)

fuzz: ## Fuzz each parser and rewriter
	fuzz/run

bench: test-tools deploy ## Measure overhead and sizing with Locust in the cluster
	$(WITH_TOOLS) python -m load run

bench-quick: test-tools deploy ## The same in under ten minutes
	$(WITH_TOOLS) python -m load run --quick

bench-agree: test-tools deploy ## Three quick runs, which must agree; the last one goes on the page
	rm -rf target/load/run-*
	$(WITH_TOOLS) for run in 1 2 3; do python -m load run --quick --out target/load/run-$$run || exit; done
	$(WITH_TOOLS) python -m load agree $(if $(filter release,$(PROFILE)),--keep) target/load/run-{1,2,3}

bench-smoke: test-tools deploy ## Every workload briefly, checking results and not times
	$(WITH_TOOLS) python -m load run --smoke

bench-scale: test-tools deploy ## Measure the operator with 2,000 simulated sidecars
	$(WITH_TOOLS) python -m scale

bench-lockdown: test-tools deploy ## Measure how soon a Lockdown takes hold
	$(WITH_TOOLS) python -m lockdown

bench-archive: test-tools deploy ## Measure a search of a day of 500 pods
	$(WITH_TOOLS) python -m archive

bench-startup: test-tools deploy ## Measure what injection adds to a pod's start and its disk
	$(WITH_TOOLS) python -m startup

hot-code: build python ## Find the functions that a request runs, for the linker (needs valgrind)
	$(WITH_TOOLS) python -m load.hot_code

locks: python ## Rewrite the Python and npm locks; UPGRADE=1 takes the newest versions that fit
	e2e/lock $(if $(UPGRADE),--upgrade)

python:
	@e2e/tools python

test-tools: python
	e2e/tools system kube clients agents frameworks seaweedfs
