# `make help` lists the targets. Each one installs what it needs under ~/.cache/outrider, and is safe to run again.
SHELL := bash
.DEFAULT_GOAL := help
.NOTPARALLEL:

CARGO ?= cargo
PROFILE ?= release
# More arguments for pytest, such as PYTEST="-x -k lockdown".
PYTEST ?=
# Where `make dist` says that the images are published.
REGISTRY ?=

# Programs are static, for FROM scratch images. Naming the target keeps that flag away from build scripts and macros.
CARGO_BUILD_TARGET ?= $(shell rustc -vV | sed -n 's/^host: //p')
CARGO_BUILD_TARGET := $(CARGO_BUILD_TARGET)
export CARGO CARGO_BUILD_TARGET PROFILE
export CARGO_TARGET_$(shell tr a-z- A-Z_ <<<$(CARGO_BUILD_TARGET))_RUSTFLAGS := -C target-feature=+crt-static
export OUTRIDER_BIN := $(CURDIR)/target/$(CARGO_BUILD_TARGET)/$(patsubst dev,debug,$(PROFILE))/outrider
export PYTHONPATH := $(CURDIR)/e2e:$(CURDIR)/bench

# Puts the project's tools and its own kubeconfig in the environment.
WITH_TOOLS := . e2e/env.sh &&
CARGO_TARGETS := --bins
CLUSTER_TESTS := e2e/tests/cluster

.PHONY: help demo build guards images deploy down grafana dist
.PHONY: test lint test-rust test-local test-cluster test-install faults soak fuzz bench bench-quick bench-smoke
.PHONY: bench-scale hot-code python test-tools

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 15

demo: build python ## Guard an agent in a kind cluster, and show what it sent and what got through
	@$(WITH_TOOLS) python -m demo

build: guards ## Build the programs
	$(CARGO) build --workspace --locked --profile $(PROFILE) $(CARGO_TARGETS)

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

# With the tests' targets in every build, their dependencies' features are the same and nothing compiles twice.
ifeq ($(PROFILE),dev)
test: CARGO_TARGETS += --tests
endif
test: lint test-rust test-local test-cluster bench-smoke ## Run the lints and all tests but the long ones

lint: python ## Check formatting, lints, types, the workflow and the licences
	e2e/tools lint kube
	$(CARGO) fmt --all --check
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
	$(WITH_TOOLS) $(CARGO) test --workspace --locked --no-fail-fast

test-local: build test-tools ## Run real clients, Prometheus and Jaeger against the programs, with no cluster
	e2e/install-jaeger
	$(WITH_TOOLS) pytest --ignore $(CLUSTER_TESTS) -m 'not long' $(PYTEST)

test-cluster: test-tools deploy ## Run the tests in the kind cluster
	$(WITH_TOOLS) pytest $(CLUSTER_TESTS) -m 'not long' --durations 10 $(PYTEST)

test-install: ## Check that `cargo install --git` gives working programs (a cold build)
	e2e/check-cargo-install

faults: test-tools deploy ## Break things in the cluster under load, at full length
	$(WITH_TOOLS) OUTRIDER_FULL_FAULTS=1 pytest $(CLUSTER_TESTS)/test_faults.py $(PYTEST)

soak: test-tools deploy ## Watch memory and descriptors under 15 minutes of load, and keep a quiet call open for 10
	$(WITH_TOOLS) pytest $(CLUSTER_TESTS)/test_soak.py -s $(PYTEST)
	$(WITH_TOOLS) pytest --ignore $(CLUSTER_TESTS) -m long $(PYTEST)

fuzz: ## Fuzz each parser and rewriter
	fuzz/run

bench: test-tools deploy ## Measure overhead and sizing with Locust in the cluster
	$(WITH_TOOLS) python -m load run

bench-quick: test-tools deploy ## The same in under ten minutes
	$(WITH_TOOLS) python -m load run --quick

bench-smoke: test-tools deploy ## The same briefly, checking results and not times
	$(WITH_TOOLS) python -m load run --smoke

bench-scale: test-tools deploy ## Measure the operator with 2,000 simulated sidecars
	$(WITH_TOOLS) python -m scale

hot-code: build python ## Find the functions that a request runs, for the linker (needs valgrind)
	$(WITH_TOOLS) python -m load.hot_code

python:
	@e2e/tools python

test-tools: python
	e2e/tools system kube
	$(WITH_TOOLS) e2e/clients/setup.sh
