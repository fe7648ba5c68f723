/* SPDX-License-Identifier: GPL-2.0 */
/* What arrives at an interface for UDP port 4791, over either version of IP. */
#ifndef ROX_TEST_CAPTURE_H
#define ROX_TEST_CAPTURE_H

#include <netinet/in.h>

#include "net.h"

/* The network headers of a packet. IPv4 addresses are mapped, and no VLAN is 0. */
struct headers {
	struct in6_addr source, destination;
	int vlan;
	int traffic_class;
	int hop_limit;
	int flow_label;
	int source_port;
};

/* A GSO batch is one datagram. */
struct capture {
	size_t datagrams;
	/* Of UDP payload. */
	size_t bytes;
	size_t largest;
	/* Those of the first datagram, and whether all the others had the same but for ECN. */
	struct headers headers;
	bool uniform;
};

/* Opens a packet socket for one EtherType, whose reads wait up to ten seconds. */
int tap_open(int ns, const char *netdev, int protocol, bool outgoing);

int capture_open(const struct host *host);
struct capture capture_close(int fd);

#endif
