#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Linux with the whole series: its builds, and the kernel's own checks of it.

# shellcheck source=tools/vm/lib/common.sh
source "$(dirname "$(realpath "$0")")/../lib/common.sh"
# shellcheck source=tools/vm/tests/ktap.sh
source "$VM/tests/ktap.sh"

OURS='rox|rust/rdma|rust/support|rust/roce'
DIAGNOSTIC='\b(warning|error|critical)(\[\w+\])?:'

# quiet COMMAND...: it succeeds, and warns of nothing of ours.
quiet() {
	local output
	output=$("$@" 2>&1) || { tail -n 40 <<<"$output" && return 1; }
	# All paths begin with /rox.
	! grep -iE -A 2 "$DIAGNOSTIC" <<<"${output//\/rox\/linux/}" | grep -E -B 2 -A 2 "$OURS"
}

# What is up to date would not warn again.
forget_driver() (
	lock -x "$KERNEL"
	rm -rf "$KERNEL"/{stamp,build/drivers/infiniband/sw/rox,build/rust/{rdma,roce}}
)

builds() {
	select_kernel "$1"
	forget_driver
	quiet "$VM/build" --kernel "$1" kernel
	grep -x "CONFIG_RDMA_ROX=$2" "$KERNEL/build/.config"
	grep -x "CONFIG_CC_IS_${3^^}=y" "$KERNEL/build/.config"
}

# Runs a command with the gcc-module kernel's tree to itself. The next build mends what it leaves.
in_tree() (
	select_kernel gcc-module
	lock -x "$KERNEL"
	rm -f "$KERNEL/stamp"
	"$@"
)

# Prints the test programs that some patches add or change, but for those that need another
# kernel or guest.
tests_in() {
	sed -En "s,^\+\+\+ b/$SELFTESTS/rdma/rox/(\w+_test|\w+\.sh)(\.c)?\$,\1,p" "$@" | sort -u |
		grep -vxE '(cards|hugetlb_limit|unwind)_test|(tools_rxe|tracers).sh' |
		grep -Fxf <(sed 's/.*://' "$work/selftests/kselftest-list.txt")
}

builds_after() {
	local patch
	for patch; do
		export ROX_LAST_PATCH=${patch##*/}
		echo "$ROX_LAST_PATCH"
		use_series
		quiet configure_kernel
		quiet kernel_make bzImage modules
	done
}

# passes PATCH...: the tests that a posting brings pass on the kernel that ends with it.
passes() {
	local tests last=${*: -1}
	export ROX_LAST_PATCH=${last##*/}
	quiet "$VM/build" --kernel gcc-module kernel
	install_selftests
	mapfile -t tests < <(tests_in "$@")
	((${#tests[@]}))
	runs gcc-module 0 "${tests[@]}"
}

# Each patch that adds a file is asked about MAINTAINERS, so the next check answers for all.
# A tarball has no commits in which to find a Fixes tag's.
checkpatch() {
	kernel_sandbox env -C /rox/linux/src sh -c 'scripts/checkpatch.pl --strict --quiet --show-types \
		--no-signoff --ignore FILE_PATH_CHANGES,UNKNOWN_COMMIT_ID ../series/linux/*.patch'
}

every_file_has_its_maintainer() {
	local patterns file
	patterns=$(sed -n '/^SOFT-ROCE DRIVER (rox)/,/^$/s/^F:\t//p' "$KERNEL/src/MAINTAINERS")
	while read -r file; do
		grep -qFf <(echo "$patterns") <<<"$file" || { echo "$file" && return 1; }
	done < <(grep -h -A 1 '^--- /dev/null' "$KERNEL"/series/linux/*.patch | sed -n 's|^+++ b/||p')
	[[ $patterns ]]
}

manual() {
	rm -rf "$KERNEL/build/Documentation/output"
	quiet kernel_make SPHINXDIRS=infiniband htmldocs
	ls "$KERNEL/build/Documentation/output/infiniband/rox/architecture.html"
}

header() {
	ls "$KERNEL/build/usr/include/rdma/rox-abi.hdrtest"
}

install_selftests() {
	rm -rf "$KERNEL/build/kselftest"
	quiet in_userspace "$work" --bind "$KERNEL" /rox/linux "${KERNEL_ENV[@]}" -- \
		make -C /rox/linux/src O=/rox/linux/build -j"$(nproc)" TARGETS=rdma/rox FORCE_TARGETS=1 \
		KSFT_INSTALL_PATH=/rox/out/selftests kselftest-install
	cmp {"$work/selftests","$KERNEL/src/$SELFTESTS"}/rdma/rox/config
}

# runs KERNEL SKIPPED TEST...: all pass, but that SKIPPED of them skip.
runs() {
	local name options=()
	for name in "${@:3}"; do
		options+=(--test "rdma/rox:$name")
	done
	ROX_SKIP="selftests programs command" expect 0 "*# Totals: pass:$(($# - 2 - $2)) fail:0 *skip:$2 error:0" \
		"$VM/run" --kernel "$1" --share "$work" -- \
		env ROX_SELFTESTS="$work/selftests" "$VM/tests/kselftests.sh" "${options[@]}"
}

cd "$TOP"
need kernel rdma-core
work=$(mktemp -d -p /tmp)
trap 'rm -rf "$work"' EXIT

check "gcc, as a module" builds gcc-module m gcc
check "gcc, built in" builds gcc-built-in y gcc
check "clang, as a module" builds clang-module m clang
check "clang, built in" builds clang-built-in y clang

select_kernel gcc-module
check "checkpatch --strict" checkpatch
check "MAINTAINERS has every new file" every_file_has_its_maintainer
check CONFIG_UAPI_HEADER_TEST header
check kselftest-install install_selftests
check "run_kselftest.sh, with the module" runs gcc-module 0 abi_test kunit.sh ports_test traffic_test
check "run_kselftest.sh, built in" runs gcc-built-in 1 abi_test kunit.sh ports_test traffic_test
check rustfmtcheck kernel_make rustfmtcheck
check htmldocs manual
check "CLIPPY=1 W=1" in_tree quiet kernel_make CLIPPY=1 W=1 drivers/infiniband/sw/rox/

for first in "$KERNEL"/series/linux/*-0001-*.patch; do
	patches=("${first%%-0001-*}"-*.patch)
	posting=$(basename "${first%%-0001-*}")
	check "$posting builds after every patch" in_tree builds_after "${patches[@]}"
	# The tests of the fixes need rox, and come with it.
	[[ $posting == *-fixes ]] || check "$posting passes its tests" passes "${patches[@]}"
done
finish
