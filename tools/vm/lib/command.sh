# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The rox command.
#
# Cargo goes by paths and times, which differ in every clone. So all checkouts build
# in one copy of the source, in which only files with new contents are touched.

COMMAND=$CACHE/command
COMMAND_SOURCES=(tools/rox/{Cargo.lock,Cargo.toml,Makefile,build.rs,src})

# in_command [BWRAP_OPTION...] -- COMMAND...: runs COMMAND in that copy of tools/rox.
in_command() (
	lock -x "$COMMAND"
	mkdir -p "$CACHE/home/.cargo"
	in_userspace "$COMMAND" -- \
		rsync -rc --delete --exclude=/target tools/rox/ /rox/out/src
	local options=("${CARGO_HOME_OPTIONS[@]}")
	while [[ $1 != -- ]]; do
		options+=("$1")
		shift
	done
	in_userspace "$COMMAND" "${options[@]}" -- env -C /rox/out/src "${@:2}"
)

build_command() {
	local dir=$OUT/command
	rm -rf "$dir/new"
	mkdir "$dir/new"
	in_command --bind "$dir/new" /opt/rox -- make all install PREFIX=/opt/rox 2>&1
	publish "$dir" "$dir/new"
}

need_command() {
	step "$OUT/command" "$(stamp "$RDMA_CORE") $(digest_files "${COMMAND_SOURCES[@]}")" \
		"building the rox command" build_command
}
