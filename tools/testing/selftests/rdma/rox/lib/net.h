/* SPDX-License-Identifier: GPL-2.0 */
/* Network namespaces, which vanish with the last process that holds them. */
#ifndef ROX_TEST_NET_H
#define ROX_TEST_NET_H

#include "util.h"

#define ROCE_PORT 4791

/* One end of a veth pair. */
struct host {
	int ns;
	const char *netdev;
	const char *addr;
};

/* Makes a namespace, enters it, and returns a descriptor for it. */
int ns_create(void);
/* Returns a new descriptor for the current one. */
int ns_current(void);
void ns_enter(int ns);

/* Each runs one command a line, in the current namespace. */
__printf(1, 2) void run_ip(const char *fmt, ...);
__printf(1, 2) void run_tc(const char *fmt, ...);

/* Gives both hosts a namespace, joins them, and enters that of @a. */
void hosts_create(struct host *a, struct host *b, int mtu);
/* Joins two hosts that have their namespaces, and enters that of @a. */
void hosts_join(const struct host *a, const struct host *b, int mtu);
int host_socket(const struct host *host, int type, int protocol);
/* Waits until an address answers the current namespace. @netdev is for a link-local one. */
bool answers_ping(const char *netdev, const char *addr);

#endif
