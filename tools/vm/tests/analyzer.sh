#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# rust-analyzer, outside the root, on what "make rust-analyzer" writes.

# shellcheck source=tools/vm/lib/common.sh
source "$(dirname "$(realpath "$0")")/../lib/common.sh"
# shellcheck source=tools/vm/tests/ktap.sh
source "$VM/tests/ktap.sh"

# Without the macros' server or the bindings, names would be unresolved.
resolves_everything() {
	local libraries=$ROOT/usr/lib/x86_64-linux-gnu
	"$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "$ROOT/usr/bin/rust-analyzer" \
		diagnostics . >"$SCRATCH/found" || true
	grep -a "crate: rox, .*/device.rs" "$SCRATCH/found"
	! grep -aE -B 1 'unresolved|macro-error' "$SCRATCH/found"
}

cd "$TOP"
make_scratch
check "make rust-analyzer" "$VM/rust-analyzer"
check "rust-analyzer resolves every name" resolves_everything
finish
