# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The patch series, which tools/series describes.

# generate_series PROJECT DIR NAME EMAIL SIGNOFF: fills DIR/PROJECT.
generate_series() {
	local name=$3 email=$4
	need_source "$1"
	mkdir -p "$2"
	sandbox --ro-bind "$TOP" "$TOP" --chdir "$TOP" --bind "$2" /rox/out \
		--ro-bind "$(project_dir "$1")/pristine/tree" /rox/upstream \
		--setenv GIT_AUTHOR_NAME "$name" --setenv GIT_AUTHOR_EMAIL "$email" \
		--setenv GIT_COMMITTER_NAME "$name" --setenv GIT_COMMITTER_EMAIL "$email" \
		--setenv SIGNOFF "$5" -- tools/series/generate.py "$1" /rox/upstream "/rox/out/$1"
}

digest_series() {
	digest_files Documentation drivers include rust tools/{series,testing}
}
