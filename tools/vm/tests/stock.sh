#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# In the guest: runs the selftest and the rox command's tests for a kernel without our patches.

set -euo pipefail

"$(dirname "$0")/command.sh" unpatched
cd "$ROX_SELFTESTS/rdma/rox"
exec ./stock.sh
