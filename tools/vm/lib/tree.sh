# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Patched source trees that change no more than they must, so that make and
# ninja rebuild no more than they must.
#
# A tree shares unchanged files with the pristine source through hard links, so
# its files are always replaced and never written to.

# apply_patches PRISTINE CHANGES PATCH...: fills CHANGES with the patched files.
apply_patches() {
	local pristine=$1 changes=$2 patch file
	shift 2
	for patch; do
		while read -r file; do
			[[ -e $changes/$file || ! -e $pristine/$file ]] ||
				(cd "$pristine" && cp --parents "$file" "$changes")
		done < <(sed -n 's|^--- a/\([^\t]*\).*|\1|p' "$patch")
		sandbox --bind "$changes" /rox/changes -- patch -d /rox/changes -p1 \
			--force --fuzz=0 --no-backup-if-mismatch <"$patch" ||
			die "${patch#"$TOP/"} does not apply"
	done
}

# update_tree SOURCE DIR FILL
#
# Makes DIR/src the tree of the source step SOURCE, overlaid with the files
# that "FILL PRISTINE CHANGES" puts in CHANGES.
update_tree() (
	local source=$1 dir=$2 fill=$3 file from base
	lock -s "$source"
	# A second download has the same key, but may be a later release.
	base="$(stamp "$source") $(stat -c %Y "$source/stamp")"
	rm -rf "$dir/changes"
	mkdir "$dir/changes"
	"$fill" "$source/tree" "$dir/changes"

	if [[ ! -d $dir/src ]]; then
		rm -rf "$dir/src.new"
		cp -al "$source/tree" "$dir/src.new"
		echo "$base" >"$dir/base"
		mv "$dir/src.new" "$dir/src"
	fi

	# Files changed before stay listed, to be restored when no patch touches them.
	find "$dir/changes" ! -type d -printf '%P\n' >>"$dir/changed"
	sort -u -o "$dir/changed" "$dir/changed"

	if [[ $(<"$dir/base") != "$base" ]]; then
		sed 's|^|/|' "$dir/changed" |
			sandbox --ro-bind "$source/tree" /rox/from --bind "$dir/src" /rox/to -- \
				rsync -rlp --checksum --delete --exclude-from=- /rox/from/ /rox/to
		echo "$base" >"$dir/base"
	fi

	while read -r file; do
		from=$dir/changes/$file
		[[ -e $from ]] || from=$source/tree/$file
		if [[ ! -e $from ]]; then
			rm -f "$dir/src/$file"
		elif ! cmp -s "$from" "$dir/src/$file"; then
			mkdir -p "$(dirname "$dir/src/$file")"
			cp --remove-destination "$from" "$dir/src/$file"
		fi
	done <"$dir/changed"
)
