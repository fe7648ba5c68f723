#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs the reproducers of test_modules/core_fixes.c, which fail unless the RDMA core has its fixes.

exec "$(dirname "$0")/kunit.sh" rox_core_fixes
