#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Usage: stacks.sh [STACK...]
#
# Whole stacks that other people have built, as a new user would install them. Each is a function
# of stacks/run.sh.

# shellcheck source=tools/vm/lib/common.sh
source "$(dirname "$(realpath "$0")")/../lib/common.sh"
# shellcheck source=tools/vm/tests/find-ktap-helpers.sh
source "$VM/tests/find-ktap-helpers.sh"

PACKAGES=(ceph-test g++ libgloo-dev libopenmpi-dev openmpi-bin)
MOONCAKE=mooncake-transfer-engine-non-cuda==0.3.13.post1
SIDEWAY=sideway@0.4.3
SOURCES=tools/vm/tests/stacks

download() {
	sandbox --bind "$1" /rox/out "${CARGO_HOME_OPTIONS[@]}" -- sh -ec "
		pip install -q --no-deps --no-cache-dir --root-user-action ignore --upgrade \\
			--target /rox/out/wheel $MOONCAKE
		cargo install -q --debug --locked --ignore-rust-version --root /rox/out $SIDEWAY \\
			--example rc_pingpong_split"
}

compile() {
	ROOT=$GUEST_ROOT sandbox --bind "$1" /rox/out --ro-bind "$TOP/$SOURCES" /rox/src -- sh -ec "
		mpicc.openmpi ${PROGRAM_FLAGS[*]} -o /rox/out/mpi-exchange /rox/src/mpi-exchange.c
		c++ ${PROGRAM_FLAGS[*]} -o /rox/out/gloo-allreduce /rox/src/gloo-allreduce.cc -lgloo"
}

cd "$TOP"
need_root
need_extra_packages "${PACKAGES[@]}"
mkdir -p "$CACHE/home/.cargo"
step "$CACHE/stacks" "$MOONCAKE $SIDEWAY" "getting Mooncake and sideway" download "$CACHE/stacks"
work=$(mktemp -d -p /tmp)
trap 'rm -rf "$work"' EXIT
cp -r "$CACHE"/stacks/{bin,wheel} "$KTAP_HELPERS" "$work"
compile "$work/bin"
"$VM/run" --package "${PACKAGES[*]}" --share "$work" --timeout 3600 -- \
	env KTAP_HELPERS="$work/ktap_helpers.sh" "$SOURCES/guest.sh" "$work" "$@"
