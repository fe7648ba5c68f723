// SPDX-License-Identifier: GPL-2.0
/*
 * What Rust cannot reach through bindgen: macros, inline functions, and the
 * fields of opaque structures. Rust sees these functions without their prefix.
 */

#include "comp_cntr.c"
#include "device.c"
#include "dmabuf.c"
#include "gids.c"
#include "pmem.c"
#include "port.c"
#include "regions.c"
#include "verbs.c"

#ifdef CONFIG_INFINIBAND_ON_DEMAND_PAGING
#include "hugetlb.c"
#include "odp.c"
#endif

#ifdef NO_READ_COUNTERS_EX
#include "../../../compat/linux/counters.c"
#endif
