# SPDX-License-Identifier: GPL-2.0
#
# Entry points only: Kbuild builds the module, and tools/vm is the test bed.

KDIR ?= /lib/modules/$(shell uname -r)/build

# The tilde is left to us when the shell does not expand "KDIR=~/linux".
kdir = $(or $(wildcard $(KDIR)),$(KDIR))

need_kdir = $(if $(and $(wildcard $(kdir)/Makefile),$(wildcard $(kdir)/include/config/auto.conf)),, \
	$(error $(KDIR) is not a kernel build directory; $(headers_hint)name one with KDIR=, or try "make demo"))
headers_hint = $(if $(filter file,$(origin KDIR)),install linux-headers-$(shell uname -r) or )

# Kbuild skips depmod without a System.map, which packaged headers lack.
release = $(shell cut -d '"' -f 2 $(kdir)/include/generated/utsrelease.h)

# A distribution keeps the key that signed its kernel's modules.
unsigned = $(if $(wildcard $(kdir)/certs/signing_key.x509),,CONFIG_MODULE_SIG_ALL=)

.PHONY: modules modules_install clean all install uninstall deb command command_install
.PHONY: provider provider_install bench-network
.PHONY: demo bench lint test test-long soak check-stock series check-series rust-analyzer help

modules:
	$(need_kdir)
	+@tools/package/kbuild $(kdir) modules

modules_install:
	$(need_kdir)
	@$(MAKE) --no-print-directory -C $(kdir) M=$(CURDIR) $(unsigned) $@
	$(if $(INSTALL_MOD_PATH)$(wildcard $(kdir)/System.map),,@PATH="$$PATH:/sbin" depmod $(release))

clean:
	$(need_kdir)
	@rm -rf build
	@$(MAKE) --no-print-directory -C $(kdir) M=$(CURDIR) $@

all:
	$(need_kdir)
	@tools/package/build $(kdir)

install: all
	@tools/package/install

uninstall:
	@tools/package/install --remove

deb:
	$(need_kdir)
	@export PREFIX=/usr && tools/package/build $(kdir) && tools/package/deb

provider:
	@tools/package/provider

provider_install: provider
	@tools/package/install --provider

command:
	@$(MAKE) --no-print-directory -C tools/rox

command_install:
	@$(MAKE) --no-print-directory -C tools/rox install

demo:
	@ROX_SKIP="tools command" tools/vm/run --kernel debian --rdma-core debian -- rox-demo.sh

bench:
	@tools/bench/guests $(BENCH_ARGS)

bench-network:
	@tools/bench/guests --network $(NETWORK_ARGS)

lint:
	@tools/vm/test lint

test:
	@tools/vm/test $(SUITES)

test-long:
	@tools/vm/test --target $@

# Two guests of the debug kernel at once take far longer than one after the other.
soak:
	@ROX_SERIAL=1 tools/vm/test --target $@

series:
	@tools/series/write "$$O"

# Each suite keeps every CPU busy by itself.
check-series:
	@ROX_SERIAL=1 tools/vm/test --target $@

rust-analyzer:
	@tools/vm/rust-analyzer

check-stock:
	@tools/vm/test --target $@

help:
	@echo 'In a QEMU guest, which these targets set up:'
	@echo '  demo             show the features of rox'
	@echo '  test             run lint and the tests, or only those in SUITES='
	@echo '  test-long        run the tests that take too long for that'
	@echo '  soak             run the tests of faults and teardown at length'
	@echo '  lint             check formatting, style and the manual'
	@echo '  bench            measure rox into bench-results/, with options in BENCH_ARGS='
	@echo '  bench-network    measure it through bottlenecks, with options in NETWORK_ARGS='
	@echo '  check-stock      try the module on Linux without our patches'
	@echo '  check-series     check the series in-tree, the packages and arm64'
	@echo
	@echo 'With the sources and tools that those use:'
	@echo '  series           write the patch series to O=, signed off if SIGNOFF=1'
	@echo '  rust-analyzer    write rust-project.json'
	@echo
	@echo 'For the kernel whose build or headers are in KDIR= (default: the running one):'
	@echo '  modules          build rdma_rox.ko (the default target)'
	@echo '  modules_install  install it, under INSTALL_MOD_PATH= if given'
	@echo '  all              build it, the provider, our rdma-core and the rox command'
	@echo '  install          install all that under PREFIX= and DESTDIR='
	@echo '  uninstall        remove what "install" put there'
	@echo '  deb              make Debian packages of it in build/'
	@echo '  clean            remove what these built'
	@echo
	@echo "For the system's libibverbs, or the one whose source is in PROVIDER_SRC=:"
	@echo '  provider         build only the provider, as a plug-in'
	@echo '  provider_install install it under PREFIX=, SYSCONFDIR= and DESTDIR='
	@echo
	@echo 'With Cargo, bindgen, and rdma-core with its rox provider:'
	@echo '  command          build the rox command'
	@echo '  command_install  install it, its manual and completions under PREFIX= and DESTDIR='
	@echo
	@echo 'See Documentation/infiniband/rox/testbed.rst and installing.rst for more.'
