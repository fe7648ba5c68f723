# SPDX-License-Identifier: GPL-2.0
CFLAGS += -O2 -Wall $(KHDR_INCLUDES)
LDLIBS += -lrox -libverbs -lpthread

TEST_GEN_PROGS := \
	abi_test \
	clock_test \
	counters_test \
	cq_test \
	errors_test \
	interop_test \
	loss_test \
	packets_test \
	ports_test \
	removal_test \
	ring_test \
	settings_test \
	timestamp_test \
	traffic_test \
	verbs_test \
	write_imm_test
TEST_PROGS := kunit.sh tools.sh

# This one can run only on a kernel that injects faults.
KDIR ?= /lib/modules/$(shell uname -r)/build
ifneq ($(shell grep -sx CONFIG_FAILSLAB=y $(KDIR)/.config),)
TEST_GEN_PROGS += unwind_test
endif

# These are for a kernel without our patches.
TEST_PROGS_EXTENDED := stock.sh
TEST_GEN_PROGS_EXTENDED := stock_test

TEST_FILES := lib.sh
TEST_GEN_MODS_DIR := test_modules
LOCAL_HDRS := $(wildcard lib/*.h)

include ../../lib.mk

LIB_OBJS := $(patsubst lib/%.c,$(OUTPUT)/lib_%.o,$(wildcard lib/*.c))
EXTRA_CLEAN := $(LIB_OBJS)

$(TEST_GEN_PROGS) $(TEST_GEN_PROGS_EXTENDED): $(LIB_OBJS)

$(OUTPUT)/lib_%.o: lib/%.c $(LOCAL_HDRS)
	$(call msg,CC,,$@)
	$(Q)$(COMPILE.c) $< -o $@
