// SPDX-License-Identifier: GPL-2.0
#include <fcntl.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "net.h"

int ns_current(void)
{
	int ns = open("/proc/thread-self/ns/net", O_RDONLY);

	REQUIRE(ns >= 0);
	return ns;
}

int ns_create(void)
{
	REQUIRE(!unshare(CLONE_NEWNET));
	/* Otherwise a link-local address is of no use for its first second. */
	REQUIRE(!write_file("/proc/sys/net/ipv6/conf/default/accept_dad", "0"));
	/* These would take a place in a short queue, at any time. */
	REQUIRE(!write_file("/proc/sys/net/ipv6/conf/default/router_solicitations", "0"));
	return ns_current();
}

void ns_enter(int ns)
{
	REQUIRE(!setns(ns, CLONE_NEWNET));
}

static void batch(const char *command, const char *fmt, va_list args)
{
	FILE *input = popen(command, "w");

	REQUIRE(input);
	vfprintf(input, fmt, args);
	fputc('\n', input);
	REQUIRE(!pclose(input));
}

void run_ip(const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	batch("exec ip -batch -", fmt, args);
	va_end(args);
}

void run_tc(const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	batch("exec tc -batch -", fmt, args);
	va_end(args);
}

int host_socket(const struct host *host, int type, int protocol)
{
	int home = ns_current();
	int fd;

	ns_enter(host->ns);
	fd = socket(AF_INET, type, protocol);
	REQUIRE(fd >= 0);
	ns_enter(home);
	close(home);
	return fd;
}

/* An interface drops what it is given until the link watcher has seen its carrier. */
static void wait_until_running(const struct host *host)
{
	int fd = host_socket(host, SOCK_DGRAM, 0);
	struct ifreq req = {};

	snprintf(req.ifr_name, sizeof(req.ifr_name), "%s", host->netdev);
	REQUIRE(WAIT_FOR(!ioctl(fd, SIOCGIFFLAGS, &req) && req.ifr_flags & IFF_RUNNING));
	close(fd);
}

static const char *bring_up(const struct host *host, int mtu)
{
	return format("address add %s/24 dev %s\nlink set %s mtu %d up\nlink set lo up",
		      host->addr, host->netdev, host->netdev, mtu);
}

void hosts_join(const struct host *a, const struct host *b, int mtu)
{
	static int index = 100;

	/* The link watcher takes up to a second over ends that have the same index. */
	index += 2;
	ns_enter(b->ns);
	run_ip("link add %s index %d type veth peer name %s index %d netns /proc/self/fd/%d\n%s",
	       b->netdev, index, a->netdev, index + 1, a->ns, bring_up(b, mtu));
	ns_enter(a->ns);
	run_ip("%s", bring_up(a, mtu));
	wait_until_running(a);
	wait_until_running(b);
}

void hosts_create(struct host *a, struct host *b, int mtu)
{
	a->ns = ns_create();
	b->ns = ns_create();
	hosts_join(a, b, mtu);
}

bool answers_ping(const char *netdev, const char *addr)
{
	const char *scope = strncmp(addr, "fe80:", 5) ? "" : format("%%%s", netdev);
	char command[128];

	snprintf(command, sizeof(command), "exec ping -qc1 -W0.2 %s%s >/dev/null 2>&1",
		 addr, scope);
	return WAIT_FOR(!run("%s", command));
}
