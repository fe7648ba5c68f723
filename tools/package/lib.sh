# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What the scripts of "make all", "install", "uninstall" and "deb" share. Unlike the
# test bed, they use this machine's own toolchain.

# shellcheck source=tools/vm/lib/common.sh
source "${BASH_SOURCE[0]%/*}/../vm/lib/common.sh"

# shellcheck disable=SC2034 # The scripts use these.
{
	BUILD=$TOP/build
	# Each step leaves what it installs in its "files", laid out as from the root.
	USER_STEPS=(rdma-core programs)
}

PREFIX=$(expand_tilde "${PREFIX:-/usr/local}")
[[ $PREFIX == /* ]] || die "PREFIX: $PREFIX is not an absolute path"
[[ $PREFIX != *[[:space:]:\;,]* ]] || die "PREFIX: a library's path cannot have spaces or any of :;,"
PREFIX=$(realpath -ms "$PREFIX")
PREFIX=${PREFIX%/}
# Our rdma-core lives here, where it meets none of the distribution's.
# shellcheck disable=SC2034 # The scripts use it.
PRIVATE=$PREFIX/lib/rox

umask 022

need_tools() {
	local tool missing=()
	for tool; do
		command -v "$tool" >/dev/null || missing+=("$tool")
	done
	((${#missing[@]} == 0)) || die "please install: ${missing[*]}"
}
