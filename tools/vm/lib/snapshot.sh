# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Results of steps, and private snapshots of them.
#
# A step replaces its result whole, and only when it succeeds. A guest runs on
# hard links to the results, so a later build changes nothing under it.

# publish DIR RESULT: makes the directory RESULT the result of the step in DIR.
publish() (
	lock -x "$1/result" quietly
	rm -rf "$1/result/files"
	mv "$2" "$1/result/files"
)

# snapshot DIR TARGET: adds to TARGET the result of the step in DIR, if it has one.
snapshot() (
	mkdir -p "$2"
	lock -s "$1/result" quietly
	[[ ! -d $1/result/files ]] || cp -al "$1/result/files/." "$2"
)

# Sets SCRATCH to a new directory in the cache that lasts as long as this script.
make_scratch() {
	local dir
	mkdir -p "$CACHE/scratch"
	# A script that was killed leaves its directory behind, unlocked.
	while read -r dir; do
		flock -n "$dir/lock" rm -rf "$dir" 2>/dev/null || true
	done < <(find "$CACHE/scratch" -mindepth 1 -maxdepth 1 -mmin +10)

	SCRATCH=$(mktemp -d "$CACHE/scratch/XXXXXXXX")
	trap 'rm -rf "$SCRATCH"' EXIT
	lock -x "$SCRATCH"
}
