# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The help, the manual pages and the completions.

completes() {
	local COMP_WORDS=("${@:2}") COMP_CWORD=$(($# - 2)) COMPREPLY
	# shellcheck source=/dev/null
	source /opt/rox/share/bash-completion/completions/rox
	_rox rox "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
	matches "${COMPREPLY[*]}" "$1"
}

check "help has examples" expect 0 "*--share*Examples:*rox fault set rox0*" rox fault set --help
check "man finds a page" expect 0 "rox-top(1)*--sort*EXAMPLES*  rox top"$'\n'"*" man rox top
check "bash completes a command" completes "counters completions" rox co
check "bash completes a value" completes "rate retransmits" rox top --sort r
check "bad usage has status 2" expect 2 "*give 32 to 64*" rox add a b --clock-bits 8
