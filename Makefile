# SPDX-License-Identifier: GPL-2.0
#
# Entry points only: Kbuild builds the module, and tools/vm is the test bed.

KDIR ?= /lib/modules/$(shell uname -r)/build

# The tilde is left to us when the shell does not expand "KDIR=~/linux".
kdir = $(or $(wildcard $(KDIR)),$(KDIR))

.PHONY: modules modules_install clean command command_install demo bench lint test test-long soak check-stock help

modules modules_install clean:
	$(if $(and $(wildcard $(kdir)/Makefile),$(wildcard $(kdir)/include/config/auto.conf)),, \
		$(error $(KDIR) is not a kernel build directory; name one with KDIR=, or try "make demo"))
	@$(MAKE) --no-print-directory -C $(kdir) M=$(CURDIR) $@

command:
	@$(MAKE) --no-print-directory -C tools/rox

command_install:
	@$(MAKE) --no-print-directory -C tools/rox install

demo:
	@tools/vm/run -- tools/examples/demo.sh

# A run in which a case failed still has figures to plot.
bench:
	@mkdir -p bench-results && rm -f bench-results/bench.json bench-results/bench.svg
	@tools/vm/run --share bench-results -- \
		tools/bench/run --json bench-results/bench.json $(BENCH_ARGS); status=$$?; \
	if [ -s bench-results/bench.json ]; then \
		tools/vm/enter tools/bench/plot bench-results/bench.json bench-results/bench.svg && \
		echo Wrote bench-results/bench.* >&2 || status=1; \
	fi; exit $$status

lint:
	@tools/vm/test lint

test:
	@tools/vm/test $(SUITES)

test-long:
	@tools/vm/test debug-long rxe tracers largest bed-long

# Two guests of the debug kernel at once take far longer than one after the other.
soak:
	@ROX_SERIAL=1 tools/vm/test soak soak-gone

check-stock:
	@tools/vm/test stock

help:
	@echo 'In a QEMU guest, which these targets set up:'
	@echo '  demo             show the features of rox'
	@echo '  test             run lint and the tests, or only those in SUITES='
	@echo '  test-long        run the tests that take too long for that'
	@echo '  soak             run the tests of faults and teardown at length'
	@echo '  lint             check formatting, style and the manual'
	@echo '  bench            measure rox into bench-results/, with options in BENCH_ARGS='
	@echo '  check-stock      try the module on Linux without our patches'
	@echo
	@echo 'For the kernel built in KDIR= (default: the running one), with your toolchain:'
	@echo '  modules          build rdma_rox.ko (the default target)'
	@echo '  modules_install  install it, under INSTALL_MOD_PATH= if given'
	@echo '  clean            remove what "modules" built'
	@echo
	@echo 'With Cargo, bindgen, and rdma-core with its rox provider:'
	@echo '  command          build the rox command'
	@echo '  command_install  install it, its manual and completions under PREFIX= and DESTDIR='
	@echo
	@echo 'See Documentation/infiniband/rox/testbed.rst for more.'
