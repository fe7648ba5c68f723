// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* The slow side of a CQ's ring lock. See cq_lock.h. */

#include <config.h>

#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cq_lock.h"

static bool membarrier(int command)
{
	return !syscall(__NR_membarrier, command, 0, 0);
}

void rox_init_ring_lock(struct rox_cq *cq, bool extended)
{
	pthread_spin_init(&cq->ring_lock, PTHREAD_PROCESS_PRIVATE);
	cq->has_membarrier = extended &&
			     membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
	cq->poller_must_lock = !cq->has_membarrier;
}

/* Under the ring lock: waits until the only poller needs that lock too. */
void rox_stop_poller(struct rox_cq *cq)
{
	if (!cq->has_membarrier || rox_in_batch(&cq->batch))
		return;

	cq->poller_must_lock = true;
	if (!membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) {
		/* A later seccomp filter forbids it. Outwait the poller's store. */
		cq->has_membarrier = false;
		usleep(10000);
	}

	while (cq->polling)
		sched_yield();
}
