// SPDX-License-Identifier: GPL-2.0
/*
 * Writes a secret to its peer, and wipes its own copy too early. That works
 * by luck wherever the device copies the buffer as soon as it is posted.
 *
 *	cc -o rox-lucky rox-lucky.c -libverbs
 *	rox run --strict -- ./rox-lucky DEVICE
 */
#include <stdint.h>
#include <stdio.h>

#include "end.h"

#define SECRET "swordfish"

int main(int argc, char **argv)
{
	struct ibv_send_wr *bad, send = {
		.wr_id = 42,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
		.num_sge = 1,
	};
	static struct end from, to;
	struct ibv_sge sge;

	if (argc != 2)
		errx(2, "name a device");

	connect_ends(&from, argv[1], &to, argv[1]);
	sge = (struct ibv_sge){ (uintptr_t)from.buffer, sizeof(SECRET), from.mr->lkey };
	send.sg_list = &sge;
	send.wr.rdma.remote_addr = (uintptr_t)to.buffer;
	send.wr.rdma.rkey = to.mr->rkey;

	memcpy(from.buffer, SECRET, sizeof(SECRET));
	check(ibv_post_send(from.qp, &send, &bad), "post a WRITE");
	explicit_bzero(from.buffer, sizeof(SECRET));
	wait_for(&from, IBV_WC_RDMA_WRITE);
	ibv_end_poll(from.cq);

	printf("The peer has \"%s\".\n", to.buffer);
	return 0;
}
