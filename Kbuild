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

ifeq ($(CONFIG_KUNIT),y)
rustflags-y += --cfg CONFIG_RDMA_ROX_KUNIT_TEST
endif

# What our optional kernel patches add

lacks = $(shell grep -qw $(1) $(srctree)/include/$(2) || echo y)

ifeq ($(call lacks,read_counters_ex,rdma/ib_verbs.h),y)
RUSTFLAGS_$(rdma) += --cfg NO_READ_COUNTERS_EX
endif
ifeq ($(call lacks,rdma_zalloc_drv_uobj,rdma/ib_verbs.h),y)
RUSTFLAGS_$(rdma) += --cfg NO_ACCOUNTED_OBJECTS
endif
ifeq ($(call lacks,udp_encap_allow_gso,linux/udp.h),y)
# Not for the helpers alone, since bindgen reads them too.
ccflags-y += -DNO_UDP_ENCAP_ALLOW_GSO
endif

endif
