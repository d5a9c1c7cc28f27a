# SPDX-License-Identifier: MIT OR Apache-2.0
# `make help` lists the tasks. The module itself is described in Kbuild.

KDIR ?= /lib/modules/$(shell uname -r)/build
test_options = $(if $(ALL),--all) $(if $(V),--verbose) $(if $(LIST),--list) $(T)

.PHONY: module help test test-debug clean

module: ## Build build/module/peermem.ko for the kernel in KDIR
	$(MAKE) -C $(KDIR) M=$(CURDIR) MO=$(CURDIR)/build/module modules

help: ## List the tasks
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-15s %s\n", $$1, $$2 }' Makefile

test: ## Run the tests on the host and on the distro and stock kernels; T='a b' picks by name
	@qemu/tool peermem-test --host $(addprefix --kernel=,$(or $(K),distro stock)) $(test_options)

test-debug: ## Run the guest tests on the debug kernel; ALL=1 adds the slow ones
	@qemu/tool peermem-test --kernel=debug $(test_options)

clean: ## Remove what was built in the checkout; the cache stays
	rm -rf build
