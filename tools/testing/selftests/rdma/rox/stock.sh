#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# For a kernel without our patches, where it is run by itself: traffic passes on
# every path, and reading a counters object is refused.

set -u
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

ktap_print_header
ktap_set_plan 2
check traffic_test "$HERE/traffic_test"
check stock_test "$HERE/stock_test"
ktap_finished
