# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# rdma-core, with our patches and provider, installed in /opt/rdma-core.

RDMA_CORE=$(project_dir rdma-core)/patched
RDMA_CORE_OPTIONS=(
	-DCMAKE_INSTALL_PREFIX=/opt/rdma-core
	-DCMAKE_INSTALL_LIBDIR=lib
	-DCMAKE_INSTALL_SYSCONFDIR=/opt/rdma-core/etc
	-DCMAKE_INSTALL_RUNDIR=/run
	-DCMAKE_INSTALL_PYTHON_ARCH_LIB=/opt/rdma-core/python
	-DCMAKE_INSTALL_MESSAGE=NEVER
	# The build type's flags follow these and win, but pyverbs repeats these
	# last. So only its huge generated files go unoptimised, and compile fast.
	"-DCMAKE_C_FLAGS=-O0 -g0"
	-DCMAKE_BUILD_TYPE=RelWithDebInfo
)

patch_rdma_core() {
	local abi=$TOP/include/uapi/rdma/rox-abi.h
	apply_patches "$1" "$2" "$TOP"/tools/patches/rdma-core/*.patch
	[[ ! -d $TOP/tools/rdma-core ]] || cp -RL "$TOP/tools/rdma-core/." "$2"
	[[ ! -e $abi ]] || install -Dm 644 -t "$2/kernel-headers/rdma" "$abi"
}

in_rdma_core() {
	sandbox --bind "$RDMA_CORE" /rox/rdma-core --chdir /rox/rdma-core -- "$@"
}

# rdma-core's rules do not make Cython's output depend on the .pxd files.
drop_stale_cython() {
	local key file=$RDMA_CORE/pxd
	key=$(find "$RDMA_CORE/src/pyverbs" -name '*.pxd' | sort | xargs -d '\n' cat | digest)
	if [[ -e $file && $(<"$file") != "$key" && -d $RDMA_CORE/build/pyverbs ]]; then
		find "$RDMA_CORE/build/pyverbs" -name '*.c' -delete
	fi
	echo "$key" >"$file"
}

build_rdma_core() {
	local prefix=$RDMA_CORE/dest/opt/rdma-core
	update_tree "${RDMA_CORE%/*}/pristine" "$RDMA_CORE" patch_rdma_core
	drop_stale_cython

	if [[ ! -e $RDMA_CORE/build/build.ninja ||
		$(cat "$RDMA_CORE/options" 2>/dev/null) != "${RDMA_CORE_OPTIONS[*]}" ]]; then
		in_rdma_core cmake -GNinja -S src -B build "${RDMA_CORE_OPTIONS[@]}" 2>&1
		echo "${RDMA_CORE_OPTIONS[*]}" >"$RDMA_CORE/options"
	fi
	rm -rf "$RDMA_CORE/dest"
	in_rdma_core env DESTDIR=/rox/rdma-core/dest ninja -C build -j"$(nproc)" install
	# Ninja prints warnings among its progress, which goes to the log.
	grep -A 3 ': warning:' "$RDMA_CORE/log" >&2 || true

	cat >"$prefix/bin/run_tests.py" <<-'EOF'
		#!/bin/sh
		exec python3 /opt/rdma-core/share/doc/rdma-core/tests/run_tests.py "$@"
	EOF
	chmod +x "$prefix/bin/run_tests.py"
	publish "$RDMA_CORE" "$prefix"
}

need_rdma_core() {
	local key
	need_source rdma-core
	key=$({
		toolchain
		stamp "${RDMA_CORE%/*}/pristine"
		echo "${RDMA_CORE_OPTIONS[@]}"
		digest_files tools/patches/rdma-core tools/rdma-core include/uapi/rdma/rox-abi.h
	} | digest)
	step "$RDMA_CORE" "$key" "building rdma-core" build_rdma_core
}
