// SPDX-License-Identifier: GPL-2.0
/* Objects and processes that go while their traffic is under way. */
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

#define LEN (64 * KIB)
#define DEPTH 8

/* On each path, and so a thousand in all. */
#define SOAK_ROUNDS 500

/* A requester whose peer has gone gives up soon. */
#define BUSY_OPTIONS OPTIONS(.size = LEN, .depth = DEPTH, .timeout = 12, .retry_cnt = 1)

#include "lib/operations.h"
#include "lib/pair_fixture.h"

FIXTURE_VARIANT_ADD(pair, same_device) { PATH_SAME_DEVICE };
FIXTURE_VARIANT_ADD(pair, udp) { PATH_UDP };

static const enum ibv_wr_opcode movers[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND };

static void post_batch(struct end *from, enum ibv_wr_opcode opcode)
{
	struct request reqs[DEPTH];

	for (int id = 0; id < DEPTH; id++) {
		request_init(&reqs[id], from, opcode, id, 0, LEN);
		reqs[id].wr.next = id + 1 < DEPTH ? &reqs[id + 1].wr : NULL;
	}
	REQUIRE(!submit(from, reqs));
}

static void post_receives(struct end *end, enum ibv_wr_opcode opcode)
{
	for (int id = 0; id < DEPTH && op_takes_receive(opcode); id++)
		REQUIRE(!post_recv(end, id, 0, LEN));
}

/* Posts more than one run can carry, so that some may be still to come on return. */
static void start_traffic(struct end *from, enum ibv_wr_opcode opcode)
{
	post_receives(from->peer, opcode);
	post_batch(from, opcode);
}

/* Waits for all of that to complete, in order and with no success after a failure. */
static bool drains(struct end *end, int *failures)
{
	bool failed = false;

	for (int id = 0; id < DEPTH; id++) {
		if (!WAIT_FOR(ibv_poll_cq(end->cq, 1, &end->wc) == 1) ||
		    !same_field("the request", id, end->wc.wr_id) ||
		    (failed && !same_field("its status", IBV_WC_WR_FLUSH_ERR, end->wc.status)))
			return false;
		failed |= end->wc.status != IBV_WC_SUCCESS;
	}
	*failures += failed;
	return true;
}

struct stream {
	struct end *from;
	enum ibv_wr_opcode opcode;
	bool begun;
	int failures;
};

static void *stream_until_failure(void *arg)
{
	const __u64 deadline = now_ns(CLOCK_MONOTONIC) + PATIENCE_NS;
	struct stream *stream = arg;

	do {
		__atomic_store_n(&stream->begun, true, __ATOMIC_RELAXED);
		post_batch(stream->from, stream->opcode);
	} while (drains(stream->from, &stream->failures) && !stream->failures &&
		 now_ns(CLOCK_MONOTONIC) < deadline);
	return NULL;
}

/* The QP that goes is the target of another thread's stream, and has requests of its own. */
TEST_F_TIMEOUT(pair, qp_and_cq, SOAK_TIMEOUT)
{
	for (int round = 0; round < rounds(6, SOAK_ROUNDS); round++) {
		struct pair *pair = pair_connect(self->port_a, self->port_b, BUSY_OPTIONS);
		struct stream stream = { &pair->a, movers[round % ARRAY_SIZE(movers)] };
		pthread_t thread;

		ASSERT_EQ(0, ibv_req_notify_cq(pair->b.cq, 0));
		post_receives(&pair->b, stream.opcode);
		ASSERT_EQ(0, pthread_create(&thread, NULL, stream_until_failure, &stream));
		ASSERT_TRUE(WAIT_FOR(__atomic_load_n(&stream.begun, __ATOMIC_RELAXED)));
		post_batch(&pair->b, round % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE);
		end_destroy(&pair->b);
		ASSERT_EQ(0, pthread_join(thread, NULL));
		ASSERT_EQ(1, stream.failures);
		end_destroy(&pair->a);
		free(pair);
	}
	EXPECT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 5000));
}

TEST_F_TIMEOUT(pair, nothing_is_written_after_deregistration, SOAK_TIMEOUT)
{
	struct pair *pair = pair_connect(self->port_a, self->port_b, BUSY_OPTIONS);
	int failures = 0;

	/* A round in which the traffic won the race shows nothing. */
	for (int round = 0; round < rounds(6, SOAK_ROUNDS) || !failures; round++) {
		enum ibv_wr_opcode opcode = movers[round % ARRAY_SIZE(movers)];
		struct end *target = opcode == IBV_WR_RDMA_READ ? &pair->a : &pair->b;
		int paging = round % 2 ? IBV_ACCESS_ON_DEMAND : 0;

		ASSERT_LT(round, 2000);
		fill_random(target->peer->buf, LEN, round);
		start_traffic(&pair->a, opcode);
		ASSERT_EQ(0, ibv_dereg_mr(target->mr));
		memset(target->buf, 0, LEN);
		ASSERT_TRUE(drains(&pair->a, &failures));
		ends_reconnect(&pair->a, &pair->b);
		ASSERT_TRUE(all_zero(target->buf, LEN));

		target->mr = ibv_reg_mr(target->port->pd, target->buf, LEN, FULL_ACCESS | paging);
		ASSERT_NE(NULL, target->mr);
	}
	TH_LOG("%d deregistrations came in mid-stream", failures);
}

/* Makes and uses objects until it is killed. It says so once it has some. */
static void churn(enum path path, int progress)
{
	struct port *a = port_open(DEVICE_A, host_a.addr);
	struct port *b = port_open(path_device(path), path_destination(path)->addr);

	for (int round = 0; round < 100000; round++) {
		struct pair *pair = pair_connect(a, b, BUSY_OPTIONS);

		start_traffic(&pair->a, movers[round % ARRAY_SIZE(movers)]);
		start_traffic(&pair->b, IBV_WR_RDMA_WRITE);
		if (!round)
			REQUIRE(write(progress, "", 1) == 1);
		if (round % 4)
			pair_destroy(pair);
	}
}

static bool rc_qps_are(int count)
{
	return !run("test $(rdma resource show qp type RC | grep -c " PREFIX ") = %d", count);
}

TEST_F_TIMEOUT(pair, process, SOAK_TIMEOUT)
{
	for (int round = 0; round < rounds(4, SOAK_ROUNDS); round++) {
		int progress[2], status;
		pid_t child;
		char byte;

		ASSERT_EQ(0, pipe(progress));
		child = fork();
		ASSERT_LE(0, child);
		if (!child) {
			churn(variant->path, progress[1]);
			_exit(1);
		}
		close(progress[1]);
		/* One in four is killed while it is still opening the devices. */
		if (round % 4)
			ASSERT_EQ(1, read(progress[0], &byte, 1));
		usleep(round * 7919 % 20000);
		ASSERT_EQ(0, kill(child, SIGKILL));
		ASSERT_EQ(child, waitpid(child, &status, 0));
		ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
		close(progress[0]);
	}
	EXPECT_TRUE(WAIT_FOR(rc_qps_are(2)));
	EXPECT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 5000));
}

TEST_MAIN(bed_create, "rdma", "CONFIG_INFINIBAND_ON_DEMAND_PAGING")
