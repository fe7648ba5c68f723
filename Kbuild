# SPDX-License-Identifier: GPL-2.0
#
# Three crates in one module: the kernel's rust/Makefile builds only into
# vmlinux, which cannot call a modular ib_core.

driver := drivers/infiniband/sw/rox
helpers := rust/rdma/helpers/helpers
rdma_bindings := rust/rdma/bindings_generated.rs
abi_bindings := $(driver)/abi_generated.rs
trace_bindings := $(driver)/trace_generated.rs

obj-m += rdma_rox.o
rdma_rox-y := $(driver)/rox.o $(driver)/tracepoints.o \
	rust/roce/lib.o rust/rdma/lib.o $(helpers).o

targets += $(rdma_bindings) $(abi_bindings) $(trace_bindings)
clean-files += libroce.rmeta librdma.rmeta

# "make clean" reads this file too, without the kernel's configuration.
ifeq ($(notdir $(firstword $(MAKEFILE_LIST))),Makefile.build)

# What the kernel must have

ifeq ($(call test-ge,$(shell expr $(VERSION) \* 1000 + $(PATCHLEVEL)),7003),)
$(error rox needs Linux 7.3 or later, and this is $(VERSION).$(PATCHLEVEL))
endif

missing := $(strip $(foreach option,RUST 64BIT INET INFINIBAND \
	INFINIBAND_USER_ACCESS INFINIBAND_VIRT_DMA NET_UDP_TUNNEL CRC32 \
	CONFIGFS_FS,$(if $(CONFIG_$(option)),,CONFIG_$(option))))
ifneq ($(missing),)
$(error rox needs a kernel with $(missing)$(if $(filter %_TUNNEL,$(missing)), \
	(CONFIG_RDMA_RXE or CONFIG_VXLAN selects CONFIG_NET_UDP_TUNNEL)))
endif

ifeq ($(wildcard $(objtree)/rust/libkernel.rmeta),)
$(error $(objtree) has no rust/libkernel.rmeta; packaged headers often lack it, \
	so name the directory that the kernel was built in)
endif

# What our optional kernel patches add

has = $(shell grep -qw $(1) $(srctree)/include/$(2) && echo y)

ifeq ($(call has,read_counters_ex,rdma/ib_verbs.h),y)
RUSTFLAGS_rust/rdma/lib.o += --cfg HAVE_READ_COUNTERS_EX
endif
ifeq ($(call has,udp_encap_allow_gso,linux/udp.h),y)
CFLAGS_$(helpers).o += -DHAVE_UDP_ENCAP_ALLOW_GSO
endif

# The crates

# Only Rust calls the helpers, so they have no prototypes.
CFLAGS_REMOVE_$(helpers).o := -Wmissing-prototypes -Wmissing-declarations

CFLAGS_$(driver)/tracepoints.o += -I$(src)/$(driver)

library = --crate-name $(1) --emit=metadata=$(obj)/lib$(1).rmeta

RUSTFLAGS_rust/roce/lib.o += $(call library,roce)
RUSTFLAGS_rust/rdma/lib.o += $(call library,rdma)
RUSTFLAGS_$(driver)/rox.o += -L $(obj) --extern roce --extern rdma

$(obj)/rust/rdma/lib.o: export RDMA_BINDINGS := $(abspath $(obj)/$(rdma_bindings))
$(obj)/rust/rdma/lib.o: $(obj)/$(rdma_bindings)

$(obj)/$(driver)/rox.o: export ROX_ABI_BINDINGS := $(abspath $(obj)/$(abi_bindings))
$(obj)/$(driver)/rox.o: export ROX_TRACE_BINDINGS := $(abspath $(obj)/$(trace_bindings))
$(obj)/$(driver)/rox.o: $(obj)/$(abi_bindings) $(obj)/$(trace_bindings)
$(obj)/$(driver)/rox.o: $(obj)/rust/roce/lib.o $(obj)/rust/rdma/lib.o

# The bindings, whose layouts depend on the kernel's configuration

# libclang does not know all of gcc's flags, so it gets only those that can
# change a declaration. Quoted -D flags name the file being compiled.
bindgen_c_flags = -Wp,-MMD,$(depfile) $(NOSTDINC_FLAGS) $(LINUXINCLUDE) \
	-include $(srctree)/include/linux/compiler_types.h \
	$(sort $(filter -D% -std=% -m64 -m%-endian -f%signed-char -fshort-wchar \
		-fms-% -fsanitize=kernel-% -frandomize-layout-% -mfentry -pg, \
		$(_c_flags))) \
	-DMODULE -DKBUILD_MODNAME='"rdma_rox"' -DKBUILD_BASENAME='"bindings"' \
	-D__BINDGEN__ -fno-builtin -w \
	--target=$(if $(CONFIG_X86_64),x86_64,$(if $(CONFIG_ARM64),aarch64,$(UTS_MACHINE)))-linux-gnu

quiet_cmd_bindgen = BINDGEN $@
      cmd_bindgen = mkdir -p $(dir $@); \
	$(BINDGEN) $< $(bindgen_flags) --rust-target 1.85 --use-core \
		--ctypes-prefix kernel::ffi --with-derive-default --no-debug '.*' \
		--no-layout-tests --no-doc-comments --no-prepend-enum-name \
		-o $@ -- $(bindgen_c_flags); \
	sed -Ei 's/pub fn (rdma_helper_(\w*))/$(pound)[link_name = "\1"] pub fn \2/g' $@

$(obj)/$(rdma_bindings): private bindgen_flags = $(shell \
	sed -En "s/^(--\S+) (.*)/\1 '\2'/p" $(src)/rust/rdma/bindgen_parameters)
$(obj)/$(rdma_bindings): $(src)/$(helpers).c FORCE
	$(call if_changed_dep,bindgen)

$(obj)/$(abi_bindings): private bindgen_flags = \
	--allowlist-file '.*/rox-abi\.h' \
	--allowlist-type ib_uverbs_wr_opcode --no-default 'rox_(counter_desc|send_wqe)' \
	--blocklist-type rox_send_args \
	--with-derive-custom-struct '.*=FromBytes,IntoBytes,Immutable'
$(obj)/$(abi_bindings): $(src)/include/uapi/rdma/rox-abi.h FORCE
	$(call if_changed_dep,bindgen)

$(obj)/$(trace_bindings): private bindgen_flags = --allowlist-function 'rust_do_trace_rox_.*'
$(obj)/$(trace_bindings): $(src)/$(driver)/tracepoints.h FORCE
	$(call if_changed_dep,bindgen)

endif
