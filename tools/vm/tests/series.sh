#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# "make series", from a copy of the checkout. in-tree.sh builds what it writes.

# shellcheck source=tools/vm/lib/common.sh
source "$(dirname "$(realpath "$0")")/../lib/common.sh"
# shellcheck source=tools/vm/tests/ktap.sh
source "$VM/tests/ktap.sh"

AUTHOR='Zoë O'\''Example <zoe@example.org>'
# vger's lists take no longer mail.
LONGEST_MAIL=100000

series() {
	env -u MAKEFLAGS GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 \
		make -sC "$work/rox" series "$@"
}

in_copy() {
	"$VM/enter" git -C "$work/rox" "$@"
}

# apply PROJECT DIR: runs "git am" on the upstream files that the series changes.
apply() {
	local patches=("$2/$1"/*.patch) tree=$2/$1.tree
	mkdir "$tree"
	sed -n 's|^--- a/||p' "${patches[@]}" | sort -u |
		env -C "$(project_dir "$1")/pristine/tree" xargs cp --parents -t "$tree"
	# shellcheck disable=SC2016 # The root's shell expands this.
	"$VM/enter" env -C "$tree" sh -ec 'git init -q && git config user.name x && git config user.email x
		git add -A && git commit -qm upstream && git tag upstream
		git am -q --empty=drop --whitespace=error "$@"' sh "${patches[@]}"
}

# log PROJECT DIR FORMAT: prints the distinct lines of the commits.
log() {
	"$VM/enter" git -C "$2/$1.tree" log --format="$3" upstream.. | sort -u | sed '/^$/d'
}

written() {
	series O="$work/out dir"
	apply linux "$work/out dir"
	apply rdma-core "$work/out dir"
}

same_as_checkout() {
	local path out="$work/out dir"
	for path in drivers/infiniband/sw/rox include/uapi/rdma/rox-abi.h rust $SELFTESTS/rdma/rox; do
		"$VM/enter" git diff --no-index "$work/rox/$path" "$out/linux.tree/$path"
	done
	diff -r "$work/rox/tools/rdma-core/providers" "$out/rdma-core.tree/providers"
	cmp {include/uapi,"$out/rdma-core.tree/kernel-headers"}/rdma/rox-abi.h
}

credits() {
	local project
	for project in linux rdma-core; do
		expect 0 "$AUTHOR" log $project "$work/out dir" '%an <%ae>'
		expect 0 'Assisted-by: LLM|' log $project "$work/out dir" \
			'%(trailers:key=Assisted-by,separator=+)|%(trailers:key=Signed-off-by,key=Reviewed-by)'
		grep -qxF "M:	$AUTHOR" "$work/out dir/$project.tree/MAINTAINERS"
	done
}

# shellcheck disable=SC2016 # The name must stay as it is.
signed() {
	in_copy config user.name 'A. $(Tester)'
	in_copy config user.email tester@example.org
	series O="$work/signed" SIGNOFF=1
	apply linux "$work/signed"
	expect 0 'A. $(Tester) <tester@example.org>|A. $(Tester) <tester@example.org>' \
		log linux "$work/signed" '%an <%ae>|%(trailers:key=Signed-off-by,valueonly,separator=+)'
}

edits_are_kept() {
	local cover=("$work/out dir"/linux/0000-*)
	echo mine >>"${cover[0]}"
	expect 2 "*0000-cover-letter.patch has been edited*" series O="$work/out dir"
	[[ $(tail -n 1 "${cover[0]}") == mine ]]
}

unlisted_file() {
	touch "$work/rox/rust/rdma/new.rs"
	expect 2 "*no patch has rust/rdma/new.rs*" series O="$work/unlisted"
}

options_are_listed() {
	local tests=$SELFTESTS/rdma/rox
	grep -hoE 'CONFIG_[A-Z0-9_]+' "$tests"/{*_test.c,*.sh,lib/needs.c} | sort -u >"$work/needed"
	expect 0 '' comm -23 "$work/needed" <(cut -d = -f 1 "$tests/config" | sort)
}

cd "$TOP"
need_root
work=$(mktemp -d -p /tmp)
trap 'rm -rf "$work"' EXIT
copy_checkout "$work/rox"
in_copy init -q
in_copy -c user.name=x -c user.email=x commit -q --allow-empty --author "$AUTHOR" -m last

check "git am takes both series" written
check "they hold the checkout's files" same_as_checkout
check "the kernel's pages link to none that is left out" \
	sphinx "$work/out dir/linux.tree/Documentation/infiniband/rox"
check "they credit the last author and the model, and nobody else" credits
check "each mail is short enough" expect 0 '' find "$work/out dir"/{linux,rdma-core} -size +${LONGEST_MAIL}c
check "nobody signs off for another" expect 2 "*only you can sign off*" series O="$work/x" SIGNOFF=1
check "SIGNOFF=1 adds the user's sign-off" signed
check "an edited cover letter is kept" edits_are_kept
check "a file in no patch is named" unlisted_file
check "a missing O= is named" expect 2 "*make series O=DIR*" series
check "the selftests' config has each option that they need" options_are_listed
finish
