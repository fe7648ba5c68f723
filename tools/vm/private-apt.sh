# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# apt with lists of its own, so that the root never sees another suite or architecture.
# Sourcing this enters a new directory, in which sources.list is to be written.

cd "$(mktemp -d)" || exit
mkdir -p lists/partial
# shellcheck disable=SC2034 # The scripts use it.
mirror=$(awk '$1 == "deb" { print $(NF - 2); exit }' /etc/apt/sources.list)

apt() {
	apt-get -qq -o Dir::Etc::SourceList="$PWD/sources.list" -o Dir::Etc::SourceParts=- \
		-o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD" -o APT::Sandbox::User=root \
		-o Acquire::Languages=none "$@" >&2
}
