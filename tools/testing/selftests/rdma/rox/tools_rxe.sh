#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Unmodified programs, with rox at one end and rxe at the other.

set -u
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/programs.sh"
skip_without CONFIG_RDMA_RXE

# rxe's CQs are too small for libfabric's default.
CASES+=("fi_pingpong rdm FI_UNIVERSE_SIZE=16")
IPV6_CASES=(rping "pingpong ibv_ud_pingpong")

# run_between CLIENT_DRIVER SERVER_DRIVER [EXTRA_CASE...]
run_between() {
	prepare "$1" "$2"
	run_cases "$1 to $2, IPv4" "${CASES[@]}" "${@:3}"
	use_family 6 || ktap_exit_fail_msg "the devices have no IPv6 GIDs"
	run_cases "$1 to $2, IPv6" "${IPV6_CASES[@]}"
}

ktap_print_header
ktap_set_plan $((2 * (${#CASES[@]} + ${#IPV6_CASES[@]}) + 1))

# mckey's sender exits without waiting for its sends, and rxe then drops them.
run_between rox rxe mckey
run_between rxe rox

ktap_finished
