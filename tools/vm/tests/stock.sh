#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# In the guest: runs the selftest for a kernel without our patches.

set -euo pipefail

cd "$ROX_SELFTESTS/rdma/rox"
exec ./stock.sh
