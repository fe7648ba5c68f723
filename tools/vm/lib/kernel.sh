# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The kernels. Each has its own source tree and lock, so building one never holds up another.

# Each one's files in tools/vm/config, which go on top of base.config. Debian builds its own.
declare -A KERNELS=(
	[normal]="x86 cards"
	[debug]="x86 debug"
	[kcsan]="x86 kcsan"
	[users]="x86 cards users"
	[stock]="x86 cards"
	[debian]=""
	[gcc-module]="x86 in-tree"
	[gcc-built-in]="x86 in-tree built-in"
	[clang-module]="x86 in-tree clang"
	[clang-built-in]="x86 in-tree clang built-in"
	[arm64]="arm64 cfi"
	[arm64-64k]="arm64 64k"
)

# A first build starts from a copy of a kernel that differs little, if that has been built.
declare -A KERNEL_SEEDS=(
	[stock]=normal [users]=normal [gcc-module]=normal
	[gcc-built-in]=gcc-module [clang-built-in]=clang-module
)

# The directories that KCSAN instruments, besides external modules: those with which rox shares
# memory. Instrumenting the rest would only slow the guest down.
KCSAN_DIRECTORIES='drivers/infiniband/core net/core net/ipv4 net/ipv6 rust'

# Kbuild does not instrument Rust for KCSAN, and the kernel's target does not allow
# -Zsanitizer=thread. So these run LLVM's passes directly, with the options that C has.
KCSAN_RUSTFLAGS=(
	-Cpasses={forceattrs,tsan-module,tsan}
	-Cllvm-args=-{force-attribute=sanitize_thread,tsan-distinguish-volatile}
	-Cllvm-args=-tsan-{compound-read-before-write,instrument-func-entry-exit=0}
)

# kernel_option OPTION [VALUE]: sets "flavour" from --debug, --stock or --kernel.
kernel_option() {
	local name=${1#--}
	[[ $name != kernel ]] || read -r name <<<"${2,,}"
	[[ $name && -v KERNELS[$name] ]] ||
		die "--kernel: choose one of: $(printf '%s\n' "${!KERNELS[@]}" | sort | xargs)"
	[[ $flavour == normal || $flavour == "$name" ]] ||
		die "$flavour and $name are different kernels; choose one"
	flavour=$name
}

# Whether the selected kernel has the configuration file $1.
kernel_is() {
	[[ " ${KERNELS[$FLAVOUR]} " == *" $1 "* ]]
}

# Chooses the kernel, and with it the architecture, that all later steps use.
# shellcheck disable=SC2034 # Other files use these.
select_kernel() {
	FLAVOUR=$1
	LINUX=$(project_dir linux)
	KERNEL=$LINUX/$FLAVOUR
	case $FLAVOUR in
	stock | debian) KERNEL_PATCHES=() ;;
	# Without the fixes to the core, KASAN sees whether rox exposes their faults.
	debug) KERNEL_PATCHES=("$TOP"/tools/patches/linux/00{01,02,14}-*.patch) ;;
	*) KERNEL_PATCHES=("$TOP"/tools/patches/linux/*.patch) ;;
	esac
	KERNEL_ENV=(--setenv KDIR /rox/linux/build --setenv KSRC /rox/linux/src)
	[[ $FLAVOUR != debian ]] ||
		KERNEL_ENV+=(--ro-bind-try "$LINUX/pristine/tree" /rox/upstream --setenv KSRC /rox/upstream)
	# Rust with KASAN needs clang, and only clang shows memcpy() to KCSAN.
	if kernel_is debug || kernel_is kcsan || kernel_is clang || kernel_is arm64; then
		KERNEL_ENV+=(--setenv LLVM 1)
	fi
	! kernel_is kcsan || KERNEL_ENV+=(--setenv KRUSTFLAGS "${KCSAN_RUSTFLAGS[*]}")

	RDMA_CORE=$(project_dir rdma-core)/patched
	if kernel_is arm64; then
		MACHINE=aarch64 KERNEL_IMAGE=arch/arm64/boot/Image GUEST_ROOT=$ARM64_ROOT/files
		KERNEL_ENV+=(--setenv ARCH arm64)
		CROSS_ENV=(--ro-bind "$GUEST_ROOT" /rox/arm64 --setenv CROSS_CC /rox/vm/arm64-cc
			--setenv PKG_CONFIG_SYSROOT_DIR /rox/arm64
			--setenv PKG_CONFIG_LIBDIR /rox/arm64/usr/lib/aarch64-linux-gnu/pkgconfig)
		RDMA_CORE+=-arm64
	else
		MACHINE=x86_64 KERNEL_IMAGE=arch/x86/boot/bzImage GUEST_ROOT=$ROOT CROSS_ENV=()
	fi
}

# Of two lines for one option, the later counts.
kernel_options() {
	local name
	for name in base ${KERNELS[$FLAVOUR]}; do
		cat "$VM/config/$name.config"
	done | grep -E '^CONFIG_|^# CONFIG_\w+ is not set' | tac |
		awk 'match($0, /CONFIG_[A-Z0-9a-z_]+/) && !seen[substr($0, RSTART, RLENGTH)]++' | tac
}

patch_kernel() {
	apply_patches "$1" "$2" "${KERNEL_PATCHES[@]}"
}

kernel_sandbox() {
	local options=()
	! kernel_is kcsan || options=(--unsetenv KRUSTFLAGS
		--setenv KCSAN_SANITIZE "\$(if \$(filter $KCSAN_DIRECTORIES,\$(obj)),y,n)")
	sandbox --bind "$KERNEL" /rox/linux "${KERNEL_ENV[@]}" "${options[@]}" \
		--setenv KBUILD_BUILD_USER rox --setenv KBUILD_BUILD_HOST testbed -- "$@"
}

kernel_make() {
	kernel_sandbox make -C /rox/linux/src O=/rox/linux/build -j"$(nproc)" "$@"
}

seed_kernel() (
	local seed=$LINUX/${KERNEL_SEEDS[$FLAVOUR]:-none}
	[[ ! -d $KERNEL/src && -e $seed/stamp ]] || return 0
	lock -s "$seed"
	rm -rf "$KERNEL"/{build,src.new}
	cp -a "$seed"/{build,base,changed} "$KERNEL"
	cp -al "$seed/src" "$KERNEL/src.new"
	mv "$KERNEL/src.new" "$KERNEL/src"
)

# Makes KERNEL_PATCHES the whole series or, with ROX_LAST_PATCH, the mails up to that one.
use_series() {
	local patch key dir=$KERNEL/series
	key="$(digest_series) $(stamp "$LINUX/pristine") $(cat "$TOP"/tools/patches/linux/* | digest)"
	if [[ $(stamp "$dir") != "$key" ]]; then
		rm -rf "$dir"
		generate_series linux "$dir" rox rox@example.org 0 >/dev/null
		rm "$dir"/linux/*-0000-cover-letter.patch
		echo "$key" >"$dir/stamp"
	fi
	KERNEL_PATCHES=()
	for patch in "$dir"/linux/*.patch; do
		KERNEL_PATCHES+=("$patch")
		[[ ${patch##*/} != "${ROX_LAST_PATCH:-}" ]] || break
	done
}

configure_kernel() {
	update_tree "$LINUX/pristine" "$KERNEL" patch_kernel
	kernel_options >"$KERNEL/options"
	kernel_make KCONFIG_ALLCONFIG=/rox/linux/options allnoconfig
}

build_kernel() {
	local dropped
	seed_kernel
	! kernel_is in-tree || use_series
	configure_kernel
	if dropped=$(grep ^CONFIG_ "$KERNEL/options" | grep -vxFf "$KERNEL/build/.config"); then
		die "Kconfig dropped these options: ${dropped//$'\n'/ }"
	fi
	kernel_make "${KERNEL_IMAGE##*/}" modules
	kernel_make headers

	rm -rf "$KERNEL/install"
	kernel_make INSTALL_MOD_PATH=/rox/linux/install modules_install
	cp "$KERNEL/build/$KERNEL_IMAGE" "$KERNEL/install"
}

need_kernel() {
	local key
	[[ $FLAVOUR != debian ]] || { need_debian_kernel; return; }
	need_source linux
	key=$({
		toolchain
		stamp "$LINUX/pristine"
		kernel_options
		cat /dev/null "${KERNEL_PATCHES[@]}"
		! kernel_is in-tree || echo "$(digest_series)${ROX_LAST_PATCH:-}"
		! kernel_is kcsan || echo "$KCSAN_DIRECTORIES"
	} | digest)
	step "$KERNEL" "$key" "building the $FLAVOUR kernel" build_kernel
}
