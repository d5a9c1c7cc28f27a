# SPDX-License-Identifier: GPL-2.0

shim-sources := $(wildcard $(addprefix $(src)/kmod/sys/, \
	*.c $(addsuffix /*.c,dma dmabuf fs memory mm pci peer) arch/$(SRCARCH).c kernel/compat.c))
shim-headers := $(wildcard $(addprefix $(src)/kmod/sys/,*.h */*.h))
rust-sources := $(sort $(shell find $(src)/kmod -name '*.rs' ! -name '*_generated.rs'))
c-objects := $(patsubst $(src)/%.c,%.o,$(shim-sources)) kmod/sys/kernel/helpers.o

obj-m := peermem.o
peermem-y := kmod/main.o $(c-objects)

ccflags-y := -I$(src)/kmod/sys

include $(src)/kmod/sys/kernel/rules.mk

$(addprefix $(obj)/,$(c-objects)): $(probes)

own-bindgen-flags := --ctypes-prefix ::kernel::ffi --no-prepend-enum-name --formatter prettyplease

$(obj)/kmod/uapi_generated.rs: private bindgen-flags = $(own-bindgen-flags) \
	--allowlist-item '(peermem|PEERMEM)_.*' \
	--with-derive-custom-struct '.*=FromBytes,IntoBytes,Immutable'
$(obj)/kmod/uapi_generated.rs: $(src)/uapi/linux/peermem.h $(probes) FORCE
	$(call if_changed,bindgen)

$(obj)/kmod/shim_generated.rs: private bindgen-flags = $(own-bindgen-flags) \
	--no-recursive-allowlist --allowlist-item '(shim|peer_memory|invalidate_peer|PEER_MEM)_.*'
$(obj)/kmod/shim_generated.rs: $(src)/kmod/sys/shim.h $(shim-headers) $(probes) FORCE
	$(call if_changed,bindgen)

$(obj)/kmod/main.o: $(src)/kmod/main.rs $(rust-sources) $(kernel-crate) FORCE
	$(call if_changed,rust_module)

quiet_cmd_peermem_refusals = GEN     $@
      cmd_peermem_refusals = mkdir -p $(@D); $(AWK) -f $(real-prereqs) >$@

$(obj)/kmod/refusals_generated.rs: $(src)/kmod/refusals.awk $(src)/uapi/linux/peermem.h FORCE
	$(call if_changed,peermem_refusals)

generated := $(addprefix kmod/,uapi_generated.rs shim_generated.rs refusals_generated.rs)
targets += $(generated)

export PEERMEM_GENERATED := $(abspath $(obj))/kmod
$(obj)/kmod/main.o: $(addprefix $(obj)/,$(generated))
