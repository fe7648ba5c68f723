// SPDX-License-Identifier: GPL-2.0
/* Regions in dma-bufs. */
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <linux/udmabuf.h>

#define PAIR_OPTIONS OPTIONS(.every_operation = true)

#include "lib/operations.h"
#include "lib/pair_fixture.h"

#define SIZE (256 * KIB)
/* Where the regions begin, which is within a page */
#define OFFSET (64 * KIB + 40)
#define FAR_MEMORY "test_modules/rox_far_memory.ko"

FIXTURE_VARIANT_ADD(pair, same_device) { PATH_SAME_DEVICE };
FIXTURE_VARIANT_ADD(pair, udp) { PATH_UDP };

/* Returns a dma-buf, and in @bytes a mapping of the file that it is made of. */
static int create_dmabuf(__u8 **bytes)
{
	struct udmabuf_create create = { .size = SIZE };
	int device = open("/dev/udmabuf", O_RDWR), dmabuf;

	create.memfd = memfd_create("dmabuf", MFD_ALLOW_SEALING);
	REQUIRE(!ftruncate(create.memfd, SIZE) && !fcntl(create.memfd, F_ADD_SEALS, F_SEAL_SHRINK));
	*bytes = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, create.memfd, 0);
	dmabuf = ioctl(device, UDMABUF_CREATE, &create);
	REQUIRE(*bytes != MAP_FAILED && dmabuf >= 0);
	close(create.memfd);
	close(device);
	return dmabuf;
}

/* Gives @end a buffer in a dma-buf, which only its region keeps open. */
static void move_to_dmabuf(struct end *end)
{
	int dmabuf = create_dmabuf(&end->buf);

	end->buf += OFFSET;
	end->mr = ibv_reg_dmabuf_mr(end->port->pd, OFFSET, end->options.size, (uintptr_t)end->buf,
				    dmabuf, FULL_ACCESS);
	REQUIRE(end->mr);
	close(dmabuf);
}

static bool carries_every_operation(struct pair *pair)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
	};

	move_to_dmabuf(&pair->a);
	move_to_dmabuf(&pair->b);
	for_each(opcode, opcodes) {
		__u32 length = *opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : 100 * KIB;

		if (!transfers(&pair->a, *opcode, 8, length))
			return false;
	}
	return all_zero(pair->b.buf - OFFSET, OFFSET) && !ibv_dereg_mr(pair->a.mr);
}

TEST_F(pair, every_operation_reaches_a_dmabuf)
{
	EXPECT_TRUE(carries_every_operation(CONNECT(.every_operation = true)));
}

TEST_F(pair, so_it_does_in_strict_mode)
{
	struct port *a, *b;

	setenv("ROX_STRICT_SEED", "0", 1);
	path_open(variant->path, &a, &b);
	EXPECT_TRUE(carries_every_operation(pair_connect(a, b, PAIR_OPTIONS)));
}

TEST_F(pair, the_region_ends_where_it_says)
{
	struct pair *pair = CONNECT();
	struct request write;

	move_to_dmabuf(&pair->b);
	request_init(&write, &pair->a, IBV_WR_RDMA_WRITE, 1, 0, 2);
	write.wr.wr.rdma.remote_addr += pair->b.options.size - 1;
	ASSERT_EQ(0, submit(&pair->a, &write));
	EXPECT_TRUE(completes(&pair->a, 1, IBV_WC_REM_ACCESS_ERR));
	EXPECT_TRUE(all_zero(pair->b.buf - OFFSET, SIZE));
}

static int refusal(struct port *port, __u64 offset, size_t length, int fd)
{
	return ERRNO_OF(ibv_reg_dmabuf_mr(port->pd, offset, length, offset, fd, FULL_ACCESS));
}

TEST(bad_requests_are_refused)
{
	struct port *port = port_open(DEVICE_A, host_a.addr);
	struct ibv_mr *mr;
	__u8 *bytes;
	int dmabuf = create_dmabuf(&bytes);

	EXPECT_EQ(EINVAL, refusal(port, 0, SIZE + 1, dmabuf));
	EXPECT_EQ(EINVAL, refusal(port, SIZE, 1, dmabuf));
	EXPECT_EQ(EINVAL, refusal(port, -4096ULL, 4096, dmabuf));
	EXPECT_EQ(EINVAL, refusal(port, 0, 0, dmabuf));
	EXPECT_EQ(EINVAL, refusal(port, 0, 1, STDOUT_FILENO));
	EXPECT_EQ(EBADF, refusal(port, 0, 1, -1));

	mr = ibv_reg_dmabuf_mr(port->pd, 0, SIZE, 0, dmabuf, 0);
	ASSERT_NE(NULL, mr);
	EXPECT_NE(0, ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS));
	EXPECT_EQ(0, ibv_dereg_mr(mr));
}

TEST(memory_that_the_cpu_cannot_reach_is_refused)
{
	struct port *port = port_open(DEVICE_A, host_a.addr);
	int device;

	if (!exists(FAR_MEMORY))
		SKIP(return, "%s has not been built", FAR_MEMORY);
	ASSERT_EQ(0, run("insmod " FAR_MEMORY));
	device = open("/dev/rox_far_memory", O_RDWR);
	for (long is_io = 0; is_io < 2; is_io++) {
		int dmabuf = ioctl(device, 0, is_io);

		ASSERT_LE(0, dmabuf);
		EXPECT_EQ(EOPNOTSUPP, refusal(port, 0, 1, dmabuf));
		close(dmabuf);
	}
	close(device);
	/* A dma-buf that rox had kept would keep its module. */
	EXPECT_TRUE(WAIT_FOR(!run("rmmod rox_far_memory")));
}

TEST_MAIN(bed_create, "CONFIG_UDMABUF")
