# SPDX-License-Identifier: GPL-2.0
KDIR ?= /lib/modules/$(shell uname -r)/build

# The selftests' Makefile passes an empty O=, which would hide KDIR's own.
MAKEOVERRIDES :=

modules clean:
	@$(MAKE) -C $(KDIR) M=$(CURDIR) $@

.PHONY: modules clean
