/* SPDX-License-Identifier: GPL-2.0 */
/* Connected QPs of a kernel user, on the devices that kunit.sh makes. */
#ifndef ROX_TEST_ENDS_H
#define ROX_TEST_ENDS_H

#include <linux/sizes.h>

#include "devices.h"

#define BUF_SIZE (32 * PAGE_SIZE)
#define DEPTH 32
#define IMM cpu_to_be32(0x11223344)
#define QKEY 0x1badcafe

#define FULL_ACCESS (IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE | IB_ACCESS_REMOTE_READ | \
		     IB_ACCESS_REMOTE_ATOMIC)

/* In place of a polling context: a CQ that the test polls with ib_poll_cq(). */
#define PLAIN_CQ -1

struct options {
	enum ib_qp_type type;
	int polling;
	/* Each end has an SRQ, and its receives are posted to that. */
	bool srq;
	bool signal_all;
	/* Of each buffer. Zero stands for BUF_SIZE. */
	size_t size;
};

struct end {
	struct ib_device *device;
	const struct ib_gid_attr *gid;
	struct ib_pd *pd;
	struct ib_cq *cq;
	/* The CQ is from ib_alloc_cq(), which hands completions to @cqe. */
	bool allocated;
	struct ib_cqe cqe;
	struct ib_srq *srq;
	struct ib_qp *qp;
	/* Where a UD end sends. */
	struct ib_ah *ah;
	u32 remote_qpn;
	/* A fast region, if the test has made one. */
	struct ib_mr *mr;
	u8 *buf;
	size_t size;
	u64 dma;
	/* Calls of the completion handler, or of @cqe. */
	atomic_t calls;
	atomic_t errors;
	/* How many more SENDs a completion is to post. */
	atomic_t chain;
	/* How often each event has come. */
	atomic_t events[IB_EVENT_WQ_FATAL];
	/* The last one that completion() took. */
	struct ib_wc wc;
};

struct pair {
	struct end a, b;
	u32 psn;
};

/* IB_POLL_SOFTIRQ, IB_POLL_WORKQUEUE and IB_POLL_DIRECT */
extern const int polling_modes[3];

/* The buffer of a starts out random, and that of b zero. The pair lasts until the test ends. */
struct pair *connect_on(struct kunit *test, const struct data_path *path, struct options options);

/* Connects RC or UC QPs afresh, whatever state they are in. */
void reconnect(struct kunit *test, struct pair *pair);

/* Both of these use the test's path. */
static inline struct pair *connect_with(struct kunit *test, struct options options)
{
	return connect_on(test, test->param_value, options);
}

static inline struct pair *connect(struct kunit *test, int polling)
{
	return connect_with(test, (struct options){ IB_QPT_RC, polling });
}

struct rdma_ah_attr address_of(struct end *end, struct end *peer);

struct ib_sge sge_at(struct end *end, size_t offset, u32 len);
struct ib_rdma_wr request(struct end *end, enum ib_wr_opcode opcode, struct ib_sge *sges,
			  int count);
int post(struct end *end, enum ib_wr_opcode opcode, u32 len);
int post_recv_list(struct end *end, struct ib_sge *sges, int count);
int post_recv(struct end *end, u32 len);

/* Waits for the next completion of a PLAIN_CQ, and checks its status. */
struct ib_wc *completion(struct kunit *test, struct end *end, enum ib_wc_status status);
/* Whether a CQ with a polling context has handled exactly @count completions. */
bool has_handled(struct end *end, int count);
bool has_raised(struct end *end, enum ib_event_type event);
/* The first @len bytes of the buffers are the same, and the rest of b's is zero. */
void expect_same_data(struct kunit *test, struct pair *pair, u32 len);

#endif
