#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# In the guest: tests the rox command, or only the parts that are named.

set -euo pipefail
cd "$(dirname "$0")"
# shellcheck source=tools/vm/tests/ktap.sh
source ktap.sh
# shellcheck source=tools/vm/tests/command/lib.sh
source command/lib.sh

(($#)) || set -- help devices traffic run kernel_user libraries doctor walkthroughs unloaded
for part; do
	# shellcheck source=/dev/null
	source "command/$part.sh"
done
finish
