# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The kernels: normal, debug (KASAN and lockdep) and stock (unpatched).
#
# Each has its own source tree and lock, so building one never holds up another.

# Chooses the kernel that all later steps use.
select_kernel() {
	FLAVOUR=$1
	LINUX=$(project_dir linux)
	KERNEL=$LINUX/$FLAVOUR
	KERNEL_CONFIGS=("$VM/config/base.config")
	KERNEL_PATCHES=("$TOP"/tools/patches/linux/*.patch)
	KERNEL_ENV=(--setenv KDIR /rox/linux/build --setenv KSRC /rox/linux/src)
	case $FLAVOUR in
	debug)
		KERNEL_CONFIGS+=("$VM/config/debug.config")
		# Rust with KASAN needs clang.
		KERNEL_ENV+=(--setenv LLVM 1)
		;;
	stock) KERNEL_PATCHES=() ;;
	esac
}

kernel_options() {
	grep -hE '^CONFIG_|^# CONFIG_\w+ is not set' "${KERNEL_CONFIGS[@]}"
}

patch_kernel() {
	apply_patches "$1" "$2" "${KERNEL_PATCHES[@]}"
}

kernel_make() {
	sandbox --bind "$KERNEL" /rox/linux "${KERNEL_ENV[@]}" \
		--setenv KBUILD_BUILD_USER rox --setenv KBUILD_BUILD_HOST testbed -- \
		make -C /rox/linux/src O=/rox/linux/build -j"$(nproc)" "$@"
}

# Starts the stock kernel from the normal one, which differs in a few headers.
seed_stock_kernel() (
	local normal=$LINUX/normal
	[[ ! -d $KERNEL/src && -e $normal/stamp ]] || return 0
	lock -s "$normal"
	rm -rf "$KERNEL"/{build,src.new}
	cp -a "$normal"/{build,base,changed} "$KERNEL"
	cp -al "$normal/src" "$KERNEL/src.new"
	mv "$KERNEL/src.new" "$KERNEL/src"
)

build_kernel() {
	local dropped
	[[ $FLAVOUR != stock ]] || seed_stock_kernel
	update_tree "$LINUX/pristine" "$KERNEL" patch_kernel

	kernel_options >"$KERNEL/options"
	kernel_make KCONFIG_ALLCONFIG=/rox/linux/options allnoconfig
	if dropped=$(grep ^CONFIG_ "$KERNEL/options" | grep -vxFf "$KERNEL/build/.config"); then
		die "Kconfig dropped these options: ${dropped//$'\n'/ }"
	fi
	kernel_make bzImage modules
	kernel_make headers

	rm -rf "$KERNEL/install"
	kernel_make INSTALL_MOD_PATH=/rox/linux/install modules_install
	cp "$KERNEL/build/arch/x86/boot/bzImage" "$KERNEL/install"
}

need_kernel() {
	local key
	need_source linux
	key=$({
		toolchain
		stamp "$LINUX/pristine"
		kernel_options
		cat /dev/null "${KERNEL_PATCHES[@]}"
	} | digest)
	step "$KERNEL" "$key" "building the $FLAVOUR kernel" build_kernel
}
