# SPDX-License-Identifier: MIT OR Apache-2.0
# `make help` lists the tasks. The module itself is described in Kbuild.

KDIR ?= /lib/modules/$(shell uname -r)/build
CARGO ?= cargo
export DESTDIR PREFIX LIBDIR
# qemu/enter picks the sysroot by this.
export PEERMEM_ARCH ?= $(or $(ARCH),$(if $(filter %-16k,$(SERIES)),arm64))

# The sysroot has a target directory of its own, and another compiler.
CARGO_TARGET_DIR ?= build/native
programs := $(CARGO_TARGET_DIR)/$(CARGO_BUILD_TARGET:%=%/)release
series_option = $(SERIES:%=--series=%)
test_options = $(if $(ALL),--all) $(if $(V),--verbose) $(if $(LIST),--list) $(NIC:%=--nic=%) $(ROUTE:%=--route=%) $(T) \
	$(CANNOT_RUN:%=--cannot-run=%) \
	$(if $(REVOKES),--env=REVOKES=$(REVOKES) --seconds=$$((300 + 10 * $(REVOKES))))
# For arm64 they are the libraries' unit tests, under emulation. Cargo builds a macro's for the host.
cargo_tests = $(if $(filter arm64 aarch64,$(PEERMEM_ARCH)), \
	--lib --target aarch64-unknown-linux-gnu --workspace --exclude=peermem-harness-macros)
is_whole = $(if $(T)$(K)$(NIC)$(ROUTE)$(LIST)$(SERIES),,yes)

.DELETE_ON_ERROR:
.PHONY: module programs install deb rpm dist demo test test-host test-debug test-all stress bench test-install test-crate \
	test-rdma-core test-release lint clean help

module: ## Build build/module/peermem.ko for the kernel in KDIR (the default task)
	+@packaging/build-module "$(KDIR)" build/module

programs: $(addprefix $(programs)/,peermem bindgen sysroot) ## Build the command and the libraries with this machine's Cargo

# A rule with prerequisites, so that `sudo make install` needs no Cargo after `make programs`.
$(programs)/peermem: Cargo.toml Cargo.lock $(shell find uapi userlib -type f)
	$(CARGO) build --locked --release --target-dir $(CARGO_TARGET_DIR) -p peermem-cli -p peermem-c -p peermem-preload
	@touch $@

# The installed source builds with this one, since most distributions' are too old.
$(programs)/bindgen:
	$(CARGO) install --locked --no-track --force --root $@.build --target-dir $@.build $(CARGO_BUILD_TARGET:%=--target=%) \
		--no-default-features --features runtime bindgen-cli@0.72.1
	mv $@.build/bin/bindgen $@

# Where the builder's compiler is, which root's path may not lead to.
$(programs)/sysroot: $(programs)/peermem
	$(or $(RUSTC),rustc) --print sysroot >$@

install: programs ## Install them, and the module's source for DKMS; takes DESTDIR, PREFIX, LIBDIR
	packaging/install $(programs) userspace module

deb: ## Build Debian 13 packages and their source package in build/deb; takes ARCH=arm64 or DEBIAN=12
	PEERMEM_DEBIAN=$(DEBIAN) qemu/enter packaging/make-debs build/deb

rpm: ## Build RPM packages and their source package in build/rpm
	qemu/enter packaging/make-rpms build/rpm

dist: ## Make a source archive in build/dist whose module builds without a network
	@packaging/make-dist build/dist

demo: ## Show RDMA between two guests, into a BAR and RAM, and its revocation; takes SERIES, ARCH
	@qemu/tool peermem-demo $(series_option)

test-host: ## Run Cargo's tests; takes ARCH
	@qemu/enter cargo test --quiet $(cargo_tests)

test: $(if $(is_whole),test-host) ## Run those, and the guest tests on the distro and stock kernels; T='a b' picks by name, SERIES=6.12 a Linux, ARCH=arm64
	@qemu/tool peermem-test $(addprefix --kernel=,$(or $(K),distro stock)) $(series_option) $(test_options)

test-debug: ## Run the lifetime tests on the debug kernel; ALL=1 adds the others
	@qemu/tool peermem-test --kernel=debug $(test_options)

test-all: $(if $(is_whole),test-host) ## Run the tests on the host and on every kernel: 7.3, its debug build, 6.12 and 6.1; takes ARCH
	@qemu/tool peermem-test --every-kernel $(test_options)

SEED ?= $(shell date +%s)
OPERATIONS ?= 100000
MINUTES ?= 20
ROUNDS ?= 20

stress: ## Race random operations on the debug kernel; takes SEED, OPERATIONS, MINUTES, ROUNDS
	@qemu/tool peermem-test --kernel=debug --live --seconds=$$((60 * ($(MINUTES) + 5 * $(ROUNDS) + 10))) \
		--env=SEED=$(SEED) --env=OPERATIONS=$(OPERATIONS) --env=MINUTES=$(MINUTES) \
		--env=ROUNDS=$(ROUNDS) stress::

test-install: ## Build the packages from a clone, install them in clean trees and boot those; takes ARCH=arm64, DEBIAN
	@tests/install/$(if $(filter arm64 aarch64,$(PEERMEM_ARCH)),board,run $(or $(DEBIAN),13 12))

test-crate: ## Build a new Cargo project on the packaged crates, on a git URL and on a vendored copy, and run it
	@tests/install/crate

test-rdma-core: ## Check that the kernel patches break none of rdma-core's own tests
	@qemu/tool peermem-rdma-core

test-release: ## Run all that CI leaves out, for some hours; each line is a step that also runs alone
	$(MAKE) test-all
	$(MAKE) test SERIES=7.3-rt T='revocation:: races:: teardown::'
	$(MAKE) test SERIES=7.3-as-7.0 K=distro NIC=rxe ROUTE=peer T='older_kernels:: iommu_revoke::'
	$(MAKE) test-all ARCH=arm64
	$(MAKE) lint ARCH=arm64
	$(MAKE) test-install DEBIAN=13
	$(MAKE) test-install DEBIAN=12
	$(MAKE) test-crate
	$(MAKE) test-rdma-core

bench: ## Count instructions in QEMU, beside the baselines; T='a b' picks rows, PROFILE=1 profiles
	@bench/run $(if $(PROFILE),--profile) $(T)

lint: ## Run rustfmt, clippy, shellcheck, flake8, mypy, checkpatch and mandoc; takes ARCH
	@qemu/lint

clean: ## Remove what was built in the checkout; the cache stays
	rm -rf build

help: ## List the tasks
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-15s %s\n", $$1, $$2 }' Makefile
