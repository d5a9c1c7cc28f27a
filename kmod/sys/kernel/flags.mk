# SPDX-License-Identifier: GPL-2.0
# The flags of all Rust code in the module. They follow the kernel's configuration, as its own C
# flags do. Where an option has two names here, the kernel has renamed it.

rustc-minor = $(word 2,$(subst ., ,$(word 2,$(shell $(RUSTC) --version))))
rustc-from = $(shell [ $(rustc-minor) -ge $(1) ] && echo y)

rust-flags = -Cpanic=abort -Copt-level=2 -Ccodegen-units=1 -Crelocation-model=static \
	-Csymbol-mangling-version=v0 -Cforce-unwind-tables=n -Coverflow-checks=y \
	-Cdebug-assertions=$(if $(CONFIG_RUST_DEBUG_ASSERTIONS),y,n) \
	-Zfunction-sections=n -Zmerge-functions=disabled -Zunstable-options --sysroot=/dev/null \
	$(if $(CONFIG_FRAME_POINTER),-Cforce-frame-pointers=y) \
	$(if $(CONFIG_KASAN_GENERIC),$(kasan-flags)) $(arch-flags)

kasan-flags = -Zsanitizer=kernel-address -Zsanitizer-recover=kernel-address \
	$(addprefix -Cllvm-args=-asan-, mapping-offset=$(CONFIG_KASAN_SHADOW_OFFSET) \
		instrumentation-with-call-threshold=$(if $(CONFIG_KASAN_INLINE),10000,0) \
		stack=$(if $(CONFIG_KASAN_STACK),1,0) globals=1 \
		$(if $(CONFIG_CC_HAS_KASAN_MEMINTRINSIC_PREFIX),kernel-mem-intrinsic-prefix=1))

# An architecture sets these six, and is named in `check`:
#   arch-target        the bare-metal target of rustc to start from
#   arch-features      what to add to that target's features
#   arch-flags         flags for rustc
#   arch-clang-flags   flags for bindgen
#   arch-opaque-types  C types whose layout Rust cannot express
#   arch-unexported    C functions that its headers declare, but only a helper can reach

ifdef CONFIG_X86_64
retpoline := $(CONFIG_RETPOLINE)$(CONFIG_MITIGATION_RETPOLINE)
arch-target := x86_64-unknown-none
arch-features := \
	$(if $(retpoline),$(addprefix +retpoline-,external-thunk indirect-branches indirect-calls)) \
	$(if $(CONFIG_SLS)$(CONFIG_MITIGATION_SLS),+harden-sls-ijmp +harden-sls-ret)
# Without -Zplt, calls go through a GOT, whose relocations the module loader refuses.
arch-flags = -Zplt=yes -Cno-redzone=y -Ccode-model=kernel \
	$(if $(call rustc-from,93),-Cjump-tables=n,-Zno-jump-tables) \
	$(if $(CONFIG_X86_KERNEL_IBT),-Zcf-protection=branch) \
	$(if $(CONFIG_RETHUNK)$(CONFIG_MITIGATION_RETHUNK),-Zfunction-return=thunk-extern) \
	$(if $(retpoline),-Zllvm_module_flag=indirect_branch_cs_prefix:u32:1:override) \
	$(if $(CONFIG_CALL_PADDING), \
		-Zpatchable-function-entry=$(CONFIG_FUNCTION_PADDING_BYTES)$(comma)$(CONFIG_FUNCTION_PADDING_BYTES))
arch-clang-flags := --target=x86_64-linux-gnu $(if $(CONFIG_X86_KERNEL_IBT),-fcf-protection=branch)
arch-opaque-types := xregs_state desc_struct arch_lbr_state local_apic alt_instr x86_msi_data x86_msi_addr_lo
endif

ifdef CONFIG_ARM64
arch-target := aarch64-unknown-none-softfloat
# x18 holds the shadow call stack. A kernel that patches that in at boot leaves our functions alone.
arch-flags = -Zfixed-x18 \
	$(if $(CONFIG_ARM64_PTR_AUTH_KERNEL),-Zbranch-protection=$(if $(CONFIG_ARM64_BTI_KERNEL),bti$(comma))pac-ret) \
	$(if $(CONFIG_SHADOW_CALL_STACK),$(if $(CONFIG_DYNAMIC_SCS),,-Zsanitizer=shadow-call-stack))
arch-clang-flags := --target=aarch64-linux-gnu
arch-unexported := _copy_from_user _copy_to_user
endif
