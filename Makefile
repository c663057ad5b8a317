# `make help` lists the targets. PROFILE=dev or PROFILE=release overrides a target's usual build.

CARGO ?= cargo
NODES ?= 5
# Where `make up` keeps its cluster. Give each cluster its own folder to run several at once.
DEV ?= .dev

# Each version has a folder of its own, so `make test KUBERNETES=1.32.3` disturbs no other.
export KUBERNETES ?= $(file <tests/kubernetes-version)
KUBERNETES_TOOLS := .tools/kubernetes-$(KUBERNETES)
PACKAGES := kubernetes-helm=4.2.0 etcd=3.4.16 caddy=2.11.2 prometheus=2.34.0 cargo-deny=0.19.0 \
	shellcheck=0.11.0 lua=5.1.5 selene=0.29.0 cosign=3.0.4 crane=0.21.6 oras=1.2.3 actionlint=1.7.12
HELM3 := kubernetes-helm=3.19.0
COSIGN2 := cosign=2.6.0
MICROMAMBA_VERSION := 2.3.3-0

MICROMAMBA := $(or $(shell command -v micromamba),.tools/micromamba)
TOOLS := .tools/env/bin
# Named after the pins, so that changing one installs the tools again.
INSTALLED := .tools/installed-$(firstword $(shell echo $(PACKAGES) $(HELM3) $(COSIGN2) | cksum))

PROFILE ?= $(USUAL_PROFILE)
up image archives dist upgrade bench simulate: USUAL_PROFILE := release
demo test e2e vm chaos mutants generate samples: USUAL_PROFILE := dev

# Always the whole workspace: every target then shares one set of features and artifacts.
FLAGS = --workspace --locked --profile $(PROFILE)
REFIT_DEV = $(or $(CARGO_TARGET_DIR),target)/$(shell rustc --print host-tuple)/$(PROFILE:dev=debug)/refit-dev

.PHONY: help demo test simulate mutants up down e2e vm chaos upgrade bench image archives dist lint generate samples tools

help:
	@awk -F ':.*## ' '/^[a-z0-9]+:.*## / { printf "  make %-9s %s\n", $$1, $$2 }' Makefile

demo: tools ## Show a good and a bad rollout on a local cluster, then clean up
	$(CARGO) build $(FLAGS)
	@$(REFIT_DEV) demo

# The cluster tests mostly wait, so more of them can run at once than there are cores.
test: export RUST_TEST_THREADS ?= 6
# Each of some thirty control planes then starts with a quarter less work, and never waits for the disk.
test: export GOGC ?= 400
test: export ETCD_UNSAFE_NO_FSYNC ?= true
test: tools ## Run every test that needs neither root nor Debian packages
	$(CARGO) build $(FLAGS) --bins --tests
	$(CARGO) test $(FLAGS) --no-fail-fast

up: tools ## Start a local cluster of NODES=5 or NAMES=a,b,c, described in .dev/cluster.json
	$(CARGO) build $(FLAGS)
	@$(REFIT_DEV) up --dir '$(DEV)' $(if $(NAMES),--names '$(NAMES)',--nodes '$(NODES)')

down: ## Stop the local cluster and delete its files
	@if [ -e '$(DEV)/cluster' ]; then '$(DEV)/cluster/bin/refit-dev' down --dir '$(DEV)'; fi

# These tests keep about half a core busy each.
e2e: export RUST_TEST_THREADS ?= 3
e2e: tools ## Run the tests on real kubelets, as root; ALL=1 adds the slow ones
	$(CARGO) build $(FLAGS) --bins --test e2e
	$(CARGO) test $(FLAGS) --test e2e -- --skip vm:: $(if $(ALL),--include-ignored)
	$(if $(ALL),$(CARGO) test $(FLAGS) --test cluster --test simulation -- --ignored)

vm: tools ## Run the tests on virtual machines, as root; ALL=1 adds the slow ones
	$(CARGO) build $(FLAGS) --bins --test e2e
	$(CARGO) test $(FLAGS) --test e2e -- vm:: $(if $(ALL),--include-ignored)

chaos: tools ## Kill and pause processes FAULTS=200 times during rollouts, from SEED=1
	$(CARGO) build $(FLAGS)
	@$(REFIT_DEV) chaos $(if $(SEED),--seed '$(SEED)') $(if $(FAULTS),--faults '$(FAULTS)')

upgrade: tools ## Upgrade a local cluster from the version whose `make dist` is in FROM=folder
	$(if $(FROM),,$(error FROM is not set; name the dist folder of another version))
	$(CARGO) build $(FLAGS)
	@$(REFIT_DEV) upgrade --from '$(FROM)'

simulate: ## Check the guarantees on SEEDS=1000 seeded histories; SEED=n replays one
	$(CARGO) build $(FLAGS) --bin refit-simulator
	@$(dir $(REFIT_DEV))refit-simulator $(if $(SEEDS),--seeds '$(SEEDS)') $(if $(SEED),--seed '$(SEED)')

mutants: ## Check that the simulator catches each of five unsafe rules, put into the planner
	$(CARGO) build $(FLAGS)
	@$(REFIT_DEV) mutants

bench: tools ## Measure Refit beside its baselines, as root; ONLY=a,b runs only those
	$(CARGO) build $(FLAGS)
	@$(REFIT_DEV) bench $(if $(ONLY),--only '$(ONLY)')

image: ## Build the container image as an archive
	$(CARGO) build $(FLAGS)
	@$(REFIT_DEV) image

archives: ## Put this architecture's image and CLI into dist/, for a release made elsewhere
	$(CARGO) build $(FLAGS)
	@$(REFIT_DEV) archives

dist: tools ## Put a release into dist/; REGISTRY=host/path DOWNLOADS=url [KEY=file] publishes it
	$(CARGO) build $(FLAGS)
	@$(REFIT_DEV) dist $(if $(REGISTRY),--registry '$(REGISTRY)') \
		$(if $(DOWNLOADS),--downloads '$(DOWNLOADS)') $(if $(KEY),--key '$(KEY)')

lint: tools ## Check formatting, and run clippy, cargo-deny, shellcheck, actionlint, selene and helm lint
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --locked --all-targets -- -D warnings
	$(CARGO) clippy --workspace --locked --test e2e -- -D warnings
	$(TOOLS)/cargo-deny --locked check licenses bans sources
	$(TOOLS)/shellcheck .ci/run $(shell git ls-files '*.sh')
	$(TOOLS)/actionlint -shellcheck $(TOOLS)/shellcheck
	$(TOOLS)/selene $(shell git ls-files '*.lua')
	$(TOOLS)/helm lint --strict --kube-version $(KUBERNETES) charts/refit
	.tools/helm3/bin/helm lint --strict --kube-version $(KUBERNETES) charts/refit

generate: ## Write the CRDs and docs/reference.md from the code and the chart's values
	$(CARGO) build $(FLAGS)
	@$(REFIT_DEV) generate

samples: tools ## Write this version's samples of everything stored, for the upgrade tests
	$(CARGO) build $(FLAGS)
	@$(REFIT_DEV) samples

tools: $(INSTALLED) $(KUBERNETES_TOOLS)/installed ## Install the pinned tools from conda-forge into .tools

CREATE = $(MICROMAMBA) create --yes --quiet --root-prefix '$(CURDIR)/.tools/mamba' \
	--override-channels --channel conda-forge --prefix

$(INSTALLED): | $(MICROMAMBA)
	rm -rf .tools/env .tools/helm3 .tools/cosign2 .tools/installed-*
	$(CREATE) '$(CURDIR)/.tools/env' $(PACKAGES)
	$(CREATE) '$(CURDIR)/.tools/helm3' $(HELM3)
	$(CREATE) '$(CURDIR)/.tools/cosign2' $(COSIGN2)
	touch $@

$(KUBERNETES_TOOLS)/installed: | $(MICROMAMBA)
	rm -rf $(@D)
	$(CREATE) '$(CURDIR)/$(@D)' $(foreach part,server node client,kubernetes-$(part)=$(KUBERNETES))
	touch $@

.tools/micromamba:
	curl --fail --location --silent --show-error --create-dirs --output $@.part \
		https://github.com/mamba-org/micromamba-releases/releases/download/$(MICROMAMBA_VERSION)/micromamba-linux-$(subst x86_64,64,$(shell uname -m))
	chmod +x $@.part
	mv $@.part $@
