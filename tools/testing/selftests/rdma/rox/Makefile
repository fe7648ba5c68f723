# SPDX-License-Identifier: GPL-2.0
CFLAGS += -O2 -Wall -Wno-override-init $(KHDR_INCLUDES)
LDLIBS += -lrox -libverbs -lpthread

TEST_GEN_PROGS := $(filter-out stock_test unwind_test,$(basename $(sort $(wildcard *_test.c))))
TEST_PROGS := decode.sh kunit.sh nvme.sh nvme_unload.sh tools.sh tools_rxe.sh tracers.sh

# This one can run only on a kernel that injects faults.
KDIR ?= /lib/modules/$(shell uname -r)/build
ifneq ($(shell grep -sx CONFIG_FAILSLAB=y $(KDIR)/.config),)
TEST_GEN_PROGS += unwind_test
endif

# These are for a kernel without our patches.
TEST_PROGS_EXTENDED := stock.sh
TEST_GEN_PROGS_EXTENDED := stock_test

TEST_FILES := decode.py lib.sh nvme_lib.sh programs.sh
TEST_GEN_MODS_DIR := test_modules
LOCAL_HDRS := $(wildcard lib/*.h)

include ../../lib.mk

LIB_OBJS := $(patsubst lib/%.c,$(OUTPUT)/lib_%.o,$(wildcard lib/*.c))
EXTRA_CLEAN := $(LIB_OBJS)

$(TEST_GEN_PROGS) $(TEST_GEN_PROGS_EXTENDED): $(LIB_OBJS)

$(OUTPUT)/lib_%.o: lib/%.c $(LOCAL_HDRS)
	$(call msg,CC,,$@)
	$(Q)$(COMPILE.c) $< -o $@
