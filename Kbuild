# SPDX-License-Identifier: GPL-2.0
#
# Builds the driver as an external module, with the Makefile that it has in the
# kernel's tree. This file stands in for Kconfig.

CONFIG_RDMA_ROX := m
rox_top :=
rox_dir := drivers/infiniband/sw/rox/

include $(src)/$(rox_dir)Makefile

# "make clean" reads this file too, without the kernel's configuration.
ifeq ($(notdir $(firstword $(MAKEFILE_LIST))),Makefile.build)

include $(src)/compat/linux/requirements.mk

ifeq ($(wildcard $(objtree)/rust/libkernel.rmeta),)
$(error $(objtree) has no rust/libkernel.rmeta; rox's own Makefile makes it \
	for packaged headers, so run "make KDIR=$(objtree)" in $(src))
endif

ifeq ($(CONFIG_KUNIT),y)
rustflags-y += --cfg CONFIG_RDMA_ROX_KUNIT_TEST
endif

# What our optional kernel patches add. C flags are not for the helpers alone, since bindgen
# reads them too.

lacks = $(shell grep -qw $(1) $(srctree)/include/$(2) || echo y)

ifeq ($(call lacks,read_counters_ex,rdma/ib_verbs.h),y)
RUSTFLAGS_$(rdma) += --cfg NO_READ_COUNTERS_EX
ccflags-y += -DNO_READ_COUNTERS_EX
endif
ifeq ($(call lacks,rdma_zalloc_drv_uobj,rdma/ib_verbs.h),y)
RUSTFLAGS_$(rdma) += --cfg NO_ACCOUNTED_OBJECTS
endif
# This fix changes no header, so a kernel without its source is taken to lack it.
ifdef CONFIG_SMC
ifeq ($(shell grep -qsw dev_is_pci $(srctree)/net/smc/smc_ib.c || echo y),y)
RUSTFLAGS_$(rdma) += --cfg SMC_ASSUMES_PCI
endif
endif
ifeq ($(call lacks,udp_encap_allow_gso,linux/udp.h),y)
RUSTFLAGS_$(support) += --cfg NO_UDP_ENCAP_ALLOW_GSO
ccflags-y += -DNO_UDP_ENCAP_ALLOW_GSO
endif
ifeq ($(call lacks,udp_encap_enable_gro,net/udp_tunnel.h),y)
RUSTFLAGS_$(support) += --cfg NO_UDP_ENCAP_ENABLE_GRO
ccflags-y += -DNO_UDP_ENCAP_ENABLE_GRO
endif

endif
