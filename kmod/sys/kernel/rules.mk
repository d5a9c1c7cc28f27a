# SPDX-License-Identifier: GPL-2.0
# Builds Rust for a kernel that need not have CONFIG_RUST: core and the used part of Linux's
# `kernel` crate are compiled into the module, against that kernel's C headers.
#
# The including Kbuild sets rust-sources and shim-headers. It gets cmd_bindgen and
# cmd_rust_module, and the files that those two and the C objects must wait for.

here := $(abspath $(src))/kmod/sys/kernel
gen := $(obj)/generated
clean-files += generated

RUSTC ?= rustc
BINDGEN ?= bindgen
CLIPPY_DRIVER ?= clippy-driver
PEERMEM_CACHE ?= $(or $(XDG_CACHE_HOME),$(if $(HOME),$(HOME)/.cache),$(abspath $(gen)))/peermem
export RUSTC BINDGEN
export RUSTC_BOOTSTRAP := 1

include $(here)/flags.mk

alternatives = $(subst $(space),|,$(strip $(1)))

# What is shared between kernels lies in the cache. Each .path file names one directory there,
# and changes only when that name does.

crate-dir = $(shell cat $(gen)/crate.path)
macros-dir = $(shell cat $(gen)/macros.path)
core-dir = $(shell cat $(gen)/core.path)

filechk_crate = $(here)/check $(objtree); $(here)/fetch $(PEERMEM_CACHE)
$(gen)/crate.path: FORCE
	$(call filechk,crate)

filechk_macros = $(here)/build-libraries $(PEERMEM_CACHE) $(crate-dir) macros
$(gen)/macros.path: $(gen)/crate.path FORCE
	$(call filechk,macros)

filechk_core = $(here)/build-libraries $(PEERMEM_CACHE) $(crate-dir) core $(macros-dir) $(arch-target) \
	'$(subst $(space),,$(addprefix $(comma),$(arch-features)))' $(rust-flags)
$(gen)/core.path: $(gen)/macros.path FORCE
	$(call filechk,core)

# The probes. Every C file gets their header, so that none can forget it.

header-flags = -nostdinc $(LINUXINCLUDE) -include $(srctree)/include/linux/compiler_types.h \
	-DMODULE -DKBUILD_MODNAME='"peermem"'
kernel-stamp := $(objtree)/include/generated/autoconf.h $(wildcard $(objtree)/Module.symvers)
probes := $(gen)/probes.h
ccflags-y += -include $(probes)

quiet_cmd_probe = PROBE   $@
      cmd_probe = $(here)/probe $(here)/probes $(objtree)/Module.symvers \
	$(CC) $(NOSTDINC_FLAGS) $(header-flags) $(KBUILD_CPPFLAGS) $(KBUILD_CFLAGS) \
	$(if $(CONFIG_CC_IS_CLANG),-ferror-limit=0) >$@
$(probes): $(here)/probe $(here)/probes $(kernel-stamp) FORCE | $(gen)/crate.path
	$(call if_changed,probe)

# CONFIG_RUST_* and CONFIG_RUSTC_* describe the kernel's own Rust, which the module does not use.
define filechk_cfg
	grep -howE 'HAVE_\w+' $(rust-sources) $(shim-sources) $(shim-headers) $(here)/helpers.c | \
	sort -u | while read -r name; do grep -qw $$name $(probes) || \
		{ echo "peermem: $$name is not in kmod/sys/kernel/probes" >&2; exit 1; }; done; \
	printf -- '--cfg=%s\n' MODULE CONFIG_RUST CONFIG_RUST_OVERFLOW_CHECKS; \
	sed -En 's/^.define (\w+) 1$$/--cfg=\1/p' $(probes); \
	sed -En '/^CONFIG_RUST/d; s/^(\w+)=[ym]$$/--cfg=\1/p' $(objtree)/include/config/auto.conf
endef
$(gen)/cfg: $(probes) FORCE
	$(call filechk,cfg)

# The bindings. libclang gets only the flags that change a declaration, as it refuses most of GCC's.

clang-flags = $(arch-clang-flags) -w -std=gnu11 -O2 -fshort-wchar -fno-builtin -fms-extensions \
	-funsigned-char $(header-flags) $(filter -D% -U%,$(KBUILD_CPPFLAGS) $(KBUILD_CFLAGS)) \
	$(ccflags-y) -D__BINDGEN__ -D__NO_FORTIFY

quiet_cmd_bindgen = BINDGEN $@
      cmd_bindgen = mkdir -p $(@D); $(BINDGEN) $< -o $@ --rust-target 1.85 --use-core \
	--no-layout-tests --no-doc-comments --no-derive-debug $(bindgen-flags) \
	-- $(clang-flags) $(bindgen-includes) $(if $(bindgen-edit),; sed -Ei $(bindgen-edit) $@)

filechk_names = $(here)/bound-names $(crate-dir)/rust/kernel $(rust-sources) $(shim-headers)
$(gen)/names: $(gen)/crate.path FORCE
	$(call filechk,names)

crate-bindgen-flags := --ctypes-prefix ffi --with-derive-default --formatter prettyplease

$(gen)/bindings.rs: private bindgen-flags = $(crate-bindgen-flags) \
	--allowlist-item "(RUST_CONST_HELPER_)?($$(paste -sd'|' $(gen)/names))" \
	--blocklist-item "$$(sed -En 's/.*RUST_CONST_HELPER_(\w+).*/\1/p' $< | paste -sd'|')" \
	--blocklist-type '__kernel_(s?size|ptrdiff)_t' --newtype-enum dma_data_direction \
	$(addprefix --blocklist-function=,$(arch-unexported)) \
	--opaque-type '$(call alternatives,spinlock $(arch-opaque-types))' \
	--with-derive-custom-struct '.*=MaybeZeroable' --with-derive-custom-union '.*=MaybeZeroable'
# bindgen 0.73 wraps an opaque type in a struct that the derives above do not reach.
$(gen)/bindings.rs: private bindgen-edit = -e 's/RUST_CONST_HELPER_//' \
	-e 's/pub struct __BindgenOpaqueArray[0-9]* *< *T *> *\(/\x23[derive(pin_init::Zeroable)] &/'
$(gen)/bindings.rs: $(here)/bindings.h $(gen)/names $(probes) $(wildcard $(here)/*.h) FORCE
	$(call if_changed,bindgen)

$(gen)/helpers.rs: private bindgen-flags = $(crate-bindgen-flags) \
	--blocklist-type '.*' --allowlist-function 'rust_helper_.*'
$(gen)/helpers.rs: private bindgen-includes = -I$(crate-dir)
$(gen)/helpers.rs: private bindgen-edit = 's/pub fn rust_helper_(\w*)/\x23[link_name = "rust_helper_\1"] pub fn \1/'
$(gen)/helpers.rs: $(here)/helpers.c $(here)/unreached.h $(probes) FORCE
	$(call if_changed,bindgen)

CFLAGS_kmod/sys/kernel/helpers.o = -I$(crate-dir) -Wno-missing-prototypes -Wno-missing-declarations

# The crate reads them from here. A copy that has not changed spares its rebuild.
filechk_copy = cat $<
$(gen)/rust/bindings/bindings_generated.rs: $(gen)/bindings.rs FORCE
	$(call filechk,copy)
$(gen)/rust/bindings/bindings_helpers_generated.rs: $(gen)/helpers.rs FORCE
	$(call filechk,copy)

# The crates.

crate-flags = --target=$(core-dir)/target.json $(rust-flags) --edition=2021 @$(gen)/cfg \
	-L $(macros-dir) -L $(core-dir) -L $(gen) --out-dir $(gen) \
	--remap-path-prefix=$(crate-dir)/= --remap-path-prefix=$(abspath $(src))/=

quiet_cmd_rust_library = RUSTC L $@
      cmd_rust_library = OBJTREE=$(abspath $(gen)) $(RUSTC) $(crate-flags) --cap-lints allow \
	--crate-type rlib -Clinker-plugin-lto $(addprefix --extern ,ffi pin_init $(externs)) \
	--crate-name $(@F:lib%.rlib=%) $(crate-dir)/rust/$(@F:lib%.rlib=%)/lib.rs

$(gen)/libbindings.rlib: $(addprefix $(gen)/, core.path cfg \
	rust/bindings/bindings_generated.rs rust/bindings/bindings_helpers_generated.rs) FORCE
	$(call if_changed,rust_library)

kernel-crate := $(gen)/libkernel.rlib
$(kernel-crate): private externs = bindings build_error macros zerocopy zerocopy_derive
$(kernel-crate): $(gen)/libbindings.rlib FORCE
	$(call if_changed,rust_library)

targets += $(addprefix generated/,probes.h bindings.rs helpers.rs libbindings.rlib libkernel.rlib)

# CLIPPY=1 applies the kernel's own choice of lints.
module-compiler = $(if $(filter 1,$(CLIPPY)),$(CLIPPY_DRIVER) $(filter -A% -D% -W%,$(KBUILD_RUSTFLAGS)),$(RUSTC))

# Fat LTO leaves one object, which holds what the module reaches and imports only C symbols.
# objtool refuses a name of more than 512 bytes, which nested generics can reach, so those are cut.
# Some kernels start cmd_objtool with a semicolon, and some do not.
quiet_cmd_rust_module = RUSTC [M] $@
      cmd_rust_module = RUST_MODFILE=peermem $(module-compiler) $(crate-flags) \
	-Astable_features -Aunused_features -Zcrate-attr=no_std \
	-Zcrate-attr='feature(arbitrary_self_types,generic_arg_infer,used_with_arg)' \
	$(addprefix --extern ,kernel pin_init zerocopy zerocopy_derive) $(KRUSTFLAGS) \
	--crate-name peermem --crate-type staticlib -Clto=fat $(abspath $<); \
	$(LD) $(KBUILD_LDFLAGS) -r -u init_module -o $@ $(gen)/libpeermem.a; \
	$(NM) $@ | $(AWK) 'length($$NF) > 480 { print $$NF, substr($$NF, 1, 470) "_" NR }' >$(gen)/long-names; \
	if [ -s $(gen)/long-names ]; then $(OBJCOPY) --redefine-syms=$(gen)/long-names $@; fi; \
	if $(NM) $@ | grep -q 11build_error; then \
		echo "peermem: a build_assert! has failed, or a build_error! can be reached" >&2; exit 1; \
	fi $(if $(strip $(cmd_objtool)),; $(filter-out ;,$(cmd_objtool)))
