#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# In the guest: the kselftests skip, with the reason, where something is missing.

set -euo pipefail
# shellcheck source=tools/vm/tests/ktap.sh
source "$(dirname "$0")/ktap.sh"

# skips REASON COMMAND...
skips() {
	expect 4 "TAP version 13"$'\n'"1..0 # SKIP needs $1" "${@:2}"
}

# without PATH COMMAND...: hides a file or a directory.
without() {
	local nothing=/dev/null
	[[ ! -d $1 ]] || nothing=$(mktemp -d)
	# shellcheck disable=SC2016 # The inner shell expands this.
	unshare --mount sh -c 'mount --bind "$0" "$1" && shift && exec "$@"' "$nothing" "$@"
}

cd "$ROX_SELFTESTS/rdma/rox"
check "no root" skips root setpriv --reuid 65534 ./rc_test
check "no program" skips "the program fio" without /usr/bin/fio ./nvme.sh
check "no option" skips CONFIG_FAILSLAB ./unwind_test
check "no debugfs" skips "debugfs, *" without /sys/kernel/debug ./rc_test
check "no test module" skips "rox_kernel_verbs.ko*" without test_modules ./kunit.sh
rmmod rdma_rox
check "no driver" skips CONFIG_RDMA_ROX without /usr/lib/modules ./tools.sh
finish
