/* SPDX-License-Identifier: GPL-2.0 */
/* Regions whose page faults do not end until their descriptor is closed. */
#ifndef ROX_TEST_TRAP_H
#define ROX_TEST_TRAP_H

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/userfaultfd.h>

#include "keys.h"

/* Each half is whole pages, however large those are. */
#define TRAP_SIZE (getpagesize() < 64 * KIB ? 64 * KIB : 2 * getpagesize())

struct trap {
	struct ibv_mr *mr;
	int fd;
};

static inline struct trap trap_set(struct port *port)
{
	struct uffdio_api api = { .api = UFFD_API };
	void *buf = alloc_pages(TRAP_SIZE);
	struct uffdio_register range = {
		{ (uintptr_t)buf, TRAP_SIZE }, UFFDIO_REGISTER_MODE_MISSING
	};
	struct trap trap = {
		.mr = ibv_reg_mr(port->pd, buf, TRAP_SIZE, EVERY_RIGHT | IBV_ACCESS_ON_DEMAND),
		.fd = syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK),
	};

	REQUIRE(trap.mr && trap.fd >= 0);
	REQUIRE(!ioctl(trap.fd, UFFDIO_API, &api) && !ioctl(trap.fd, UFFDIO_REGISTER, &range));
	return trap;
}

/* Waits for a fault. */
static inline bool springs(const struct trap *trap)
{
	return WAIT_FOR(readable(trap->fd));
}

#endif
