# SPDX-License-Identifier: GPL-2.0

obj-m := peermem.o
shim-sources := $(wildcard $(addprefix $(src)/kmod/sys/, \
	shim/*.c arch/$(SRCARCH).c kernel/compat.c))
shim-headers := $(wildcard $(addprefix $(src)/kmod/sys/,*.h */*.h))
peermem-y := kmod/main.o $(patsubst $(src)/%.c,%.o,$(shim-sources))

ccflags-y := -I$(src)/kmod/sys

# The headers include only <linux/types.h> and the like, so bindgen needs none
# of the compiler flags that clang would not understand.
quiet_cmd_peermem_bindgen = BINDGEN $@
      cmd_peermem_bindgen = mkdir -p $(@D); \
	$(BINDGEN) $< -o $@ --rust-target 1.85 --use-core --ctypes-prefix ::kernel::ffi \
	--no-layout-tests --no-doc-comments --no-derive-debug --no-prepend-enum-name \
	$(peermem_bindgen_flags) \
	-- -nostdinc -fms-extensions -w -D__KERNEL__ $(LINUXINCLUDE) -I$(src)/kmod/sys \
	-include $(srctree)/include/linux/compiler_types.h

$(obj)/kmod/uapi_generated.rs: private peermem_bindgen_flags = \
	--allowlist-item '(peermem|PEERMEM)_.*' \
	--with-derive-custom-struct '.*=FromBytes,IntoBytes,Immutable'
$(obj)/kmod/uapi_generated.rs: $(src)/uapi/linux/peermem.h FORCE
	$(call if_changed,peermem_bindgen)

$(obj)/kmod/shim_generated.rs: private peermem_bindgen_flags = \
	--no-recursive-allowlist --allowlist-item '(shim|peer_memory|invalidate_peer|PEER_MEM)_.*'
$(obj)/kmod/shim_generated.rs: $(src)/kmod/sys/shim.h $(shim-headers) FORCE
	$(call if_changed,peermem_bindgen)

quiet_cmd_peermem_refusals = GEN     $@
      cmd_peermem_refusals = mkdir -p $(@D); $(AWK) -f $(real-prereqs) >$@

$(obj)/kmod/refusals_generated.rs: $(src)/kmod/refusals.awk $(src)/uapi/linux/peermem.h FORCE
	$(call if_changed,peermem_refusals)

generated := $(addprefix kmod/,uapi_generated.rs shim_generated.rs refusals_generated.rs)
targets += $(generated)

export PEERMEM_GENERATED := $(abspath $(obj))/kmod
$(obj)/kmod/main.o: $(addprefix $(obj)/,$(generated))
