# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Running commands in the Debian root.
#
# Cached trees appear at fixed paths under /rox. Build output therefore does not
# depend on where the cache is, and one kernel's build can seed another's.

# What a download may need from the caller's environment.
NETWORK_VARIABLES=({http,https,no}_proxy {HTTP,HTTPS,NO}_PROXY PIP_INDEX_URL)

as_root() {
	if ((EUID == 0)); then
		"$@"
	else
		command -v sudo >/dev/null || die "sudo is needed to run $1 as root"
		sudo --preserve-env="$(IFS=,; echo "${NETWORK_VARIABLES[*]}")" "$@"
	fi
}

# Appends to the array "options" the host's means of reaching the network.
add_network_options() {
	local name
	for name in /etc/{resolv.conf,hosts,ssl/certs/ca-certificates.crt}; do
		options+=(--ro-bind-try "$name" "$name")
	done
	for name in "${NETWORK_VARIABLES[@]}"; do
		[[ ! -v $name ]] || options+=(--setenv "$name" "${!name}")
	done
}

# sandbox [BWRAP_OPTION...] -- COMMAND...
#
# Runs COMMAND as the calling user, with the root read-only and a clean environment.
sandbox() {
	local dir options=(
		--die-with-parent --unshare-pid --clearenv
		--proc /proc --dev /dev --perms 1777 --tmpfs /tmp
		--setenv PATH /usr/local/bin:/usr/sbin:/usr/bin
		--setenv HOME /tmp --setenv LANG C.UTF-8 --setenv TERM "${TERM:-dumb}"
		--setenv PYTHONDONTWRITEBYTECODE 1 --dir /rox
	)
	for dir in usr etc var; do
		options+=(--ro-bind "$ROOT/$dir" "/$dir")
	done
	for dir in bin sbin lib lib64; do
		options+=(--symlink "usr/$dir" "/$dir")
	done
	add_network_options
	while [[ $1 != -- ]]; do
		# Parents that bwrap makes unasked are private, and under sudo not ours.
		[[ $1 != --*bind* || $3 != /*/* ]] || options+=(--dir "${3%/*}")
		options+=("$1")
		shift
	done
	shift

	if ((EUID == 0)) || bwrap --unshare-pid --ro-bind / / true 2>/dev/null; then
		bwrap "${options[@]}" -- "$@"
	else
		# Some hosts, Ubuntu 24.04 among them, deny users a user namespace.
		as_root bwrap "${options[@]}" -- setpriv --reuid "$EUID" --regid "$(id -g)" \
			--groups "$(id -G | tr ' ' ,)" -- "$@"
	fi
}
