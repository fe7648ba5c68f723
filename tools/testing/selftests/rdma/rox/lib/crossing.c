// SPDX-License-Identifier: GPL-2.0
#include "crossing.h"

#define LENGTH (40 * KIB + 1)

bool crosses(struct end *from, const struct host *via, struct capture *seen)
{
	int fd = capture_open(via);
	bool arrived = transfers(from, IBV_WR_SEND, 0, LENGTH) &&
		       transfers(from, IBV_WR_RDMA_WRITE, 3, LENGTH);
	struct capture capture = capture_close(fd);

	if (seen)
		*seen = capture;
	if (!arrived)
		return false;
	if (capture.bytes < 2 * LENGTH) {
		note("only %zu bytes arrived at %s", capture.bytes, via->netdev);
		return false;
	}
	if (!capture.uniform) {
		note("the packets at %s differ in their network headers", via->netdev);
		return false;
	}
	return same_bytes(&from->port->gid, &capture.headers.source, sizeof(union ibv_gid)) &&
	       same_bytes(&from->peer->port->gid, &capture.headers.destination,
			  sizeof(union ibv_gid));
}

bool exchanges(struct port *a, const struct host *via_a, struct port *b, const struct host *via_b)
{
	struct pair *pair = pair_connect(a, b, OPTIONS());
	bool crossed = crosses(&pair->a, via_b, NULL) && crosses(&pair->b, via_a, NULL);

	pair_destroy(pair);
	return crossed;
}
