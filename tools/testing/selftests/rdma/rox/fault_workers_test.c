// SPDX-License-Identifier: GPL-2.0
/* The threads that serve page faults: whom they act for, how many there are, and when they stop. */
#include <glob.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <linux/fuse.h>

#include "lib/harness.h"
#include "lib/trap.h"

#define SIZE TRAP_SIZE
#define WRITE IBV_WR_RDMA_WRITE

#define NOBODY 65534
/* A process's own worker, and those that its user's processes share. */
#define MOST_WORKERS (1 + 256)

static struct ibv_mr *register_as(uid_t user, struct port *port, void *buf, size_t len, int access)
{
	struct ibv_mr *mr;

	REQUIRE(!seteuid(user));
	mr = ibv_reg_mr(port->pd, buf, len, access | IBV_ACCESS_ON_DEMAND);
	REQUIRE(mr && !seteuid(0));
	return mr;
}

static void prefetch(struct ibv_mr *mr, size_t offset, __u32 len)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr + offset, len, mr->lkey };

	REQUIRE(!ibv_advise_mr(mr->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, 0, &sge, 1));
}

static void post_write_from(struct end *end, struct ibv_mr *mr)
{
	struct request req;

	request_init(&req, end, WRITE, 1, 0, 100);
	req.sge = (struct ibv_sge){ (uintptr_t)mr->addr, 100, mr->lkey };
	REQUIRE(!submit(end, &req));
}

/* Checks that a request's fault in a new region of @user's is served. */
static bool is_served(struct end *end, uid_t user)
{
	struct ibv_mr *mr = register_as(user, end->port, alloc_pages(SIZE), SIZE, 0);

	post_write_from(end, mr);
	return succeeds(end, 1) && !ibv_dereg_mr(mr);
}

static bool is_resident(void *page)
{
	unsigned char state;

	REQUIRE(!mincore(page, 1, &state));
	return state & 1;
}

static int stalled_faults(const struct trap *trap)
{
	const char *line = strstr(read_file(format("/proc/self/fdinfo/%d", trap->fd)), "total:");

	REQUIRE(line);
	return atoi(line + strlen("total:"));
}

/* Counts the threads called rox_pager or rox_paging. */
static int threads(void)
{
	glob_t paths;
	int count = 0;

	REQUIRE(!glob("/proc/[0-9]*/comm", GLOB_NOSORT, NULL, &paths));
	for (size_t i = 0; i < paths.gl_pathc; i++) {
		int fd = open(paths.gl_pathv[i], O_RDONLY);
		char name[7];

		count += read(fd, name, sizeof(name)) == sizeof(name) &&
			 !memcmp(name, "rox_pag", sizeof(name));
		close(fd);
	}
	globfree(&paths);
	return count;
}

/* Each fault that is being served has one, and so has each device's directory. */
static __u64 module_references(void)
{
	return read_number("/sys/module/rdma_rox/refcnt");
}

static bool exits_with_zero(pid_t child)
{
	int status;

	return waitpid(child, &status, 0) == child && !status;
}

TEST(stalled_faults_hold_up_no_other_user_or_process)
{
	struct port *port = port_open(DEVICE_A, host_a.addr);
	struct pair *pair = pair_connect(port, port, OPTIONS());
	struct ibv_mr *mrs[64 + MOST_WORKERS + 20], **next = mrs;
	struct trap trap = trap_set(port);
	uid_t user = 10000;
	pid_t child;

	while (next < mrs + 64)
		*next++ = register_as(user++, port, trap.mr->addr, SIZE, 0);
	for (; next < mrs + ARRAY_SIZE(mrs); next++) {
		*next = register_as(user, port, trap.mr->addr, SIZE, EVERY_RIGHT);
		prefetch(*next, 0, SIZE);
	}
	ASSERT_TRUE(WAIT_FOR(stalled_faults(&trap) >= MOST_WORKERS - 1));

	EXPECT_TRUE(is_served(&pair->a, user + 1));
	child = fork();
	if (!child) {
		port = port_open(DEVICE_A, host_a.addr);
		_exit(!is_served(&pair_connect(port, port, OPTIONS())->a, user));
	}
	EXPECT_TRUE(exits_with_zero(child));
	EXPECT_LE(stalled_faults(&trap), MOST_WORKERS);

	EXPECT_GT(threads(), 0);
	for_each(mr, mrs)
		ASSERT_EQ(0, ibv_dereg_mr(*mr));
	ASSERT_EQ(0, ibv_dereg_mr(trap.mr));
	EXPECT_TRUE(WAIT_FOR(!threads()));
}

TEST(deregistration_stops_a_fault_and_the_advice_behind_it)
{
	struct port *port = port_open(DEVICE_A, host_a.addr);
	struct trap trap = trap_set(port);
	struct uffdio_range rest = { (uintptr_t)trap.mr->addr + SIZE / 2, SIZE / 2 };
	struct ibv_mr *mr = register_as(0, port, trap.mr->addr, SIZE, EVERY_RIGHT);
	const __u64 idle = module_references();

	/* The trap's own region stays, and with it the process's threads. */
	ASSERT_EQ(0, ioctl(trap.fd, UFFDIO_UNREGISTER, &rest));
	prefetch(mr, 0, 1);
	ASSERT_TRUE(springs(&trap));
	prefetch(mr, SIZE / 2, 1);
	ASSERT_EQ(0, ibv_dereg_mr(mr));
	EXPECT_TRUE(WAIT_FOR(!stalled_faults(&trap)));
	close(trap.fd);
	EXPECT_TRUE(WAIT_FOR(module_references() == idle));
	EXPECT_FALSE(is_resident(trap.mr->addr + SIZE / 2));
}

TEST(no_advice_is_dropped)
{
	const size_t page = getpagesize(), pages = 300;
	struct port *port = port_open(DEVICE_A, host_a.addr);
	struct trap trap = trap_set(port);
	__u8 *buf = alloc_pages(pages * page);
	struct uffdio_register first = { { (uintptr_t)buf, page }, UFFDIO_REGISTER_MODE_MISSING };
	struct ibv_mr *mr = register_as(0, port, buf, pages * page, EVERY_RIGHT);

	ASSERT_EQ(0, madvise(buf, pages * page, MADV_NOHUGEPAGE));
	ASSERT_EQ(0, ioctl(trap.fd, UFFDIO_REGISTER, &first));
	prefetch(mr, 0, 1);
	ASSERT_TRUE(springs(&trap));
	for (size_t i = 1; i < pages; i++)
		prefetch(mr, i * page, 1);
	close(trap.fd);
	ASSERT_TRUE(WAIT_FOR(is_resident(buf + (pages - 1) * page)));
	for (size_t i = 0; i < pages; i++)
		EXPECT_TRUE(is_resident(buf + i * page));
}

TEST(a_stalled_fault_does_not_keep_a_killed_process)
{
	int file = memfd_create("mapped", MFD_ALLOW_SEALING), ready[2], fd, status;
	pid_t child;

	ASSERT_EQ(0, pipe(ready) || ftruncate(file, SIZE));
	child = fork();
	if (!child) {
		struct port *port = port_open(DEVICE_A, host_a.addr);
		struct trap trap = trap_set(port);

		/* The mappings of the QPs' rings keep the device open. */
		pair_connect(port, port, OPTIONS());
		REQUIRE(mmap(NULL, SIZE, PROT_WRITE, MAP_SHARED, file, 0) != MAP_FAILED);
		for (int i = 0; i < 8; i++)
			prefetch(trap.mr, 0, SIZE);
		REQUIRE(springs(&trap) && write(ready[1], &trap.fd, sizeof(fd)) == sizeof(fd));
		pause();
	}
	close(ready[1]);
	ASSERT_EQ(sizeof(fd), read(ready[0], &fd, sizeof(fd)));
	/* With this, the trap outlives the child. */
	ASSERT_LE(0, syscall(SYS_pidfd_getfd, syscall(SYS_pidfd_open, child, 0), fd, 0));
	ASSERT_EQ(0, kill(child, SIGKILL));
	ASSERT_EQ(child, waitpid(child, &status, 0));

	/* A file cannot be sealed while an address space has it mapped for writing. */
	ASSERT_TRUE(WAIT_FOR(!fcntl(file, F_ADD_SEALS, F_SEAL_WRITE)));
	EXPECT_TRUE(WAIT_FOR(!threads()));
	EXPECT_TRUE(WAIT_FOR(run("rdma resource show mr dev " DEVICE_A " | grep -q 'pid '")));
}

/* A FUSE file whose server takes each read and never answers. No signal ends the wait for that. */
struct silent_file {
	int device;
	void *pages;
	/* Who asked for the last read, or -1. */
	atomic_int reader;
};

static void *serve_silent_file(void *arg)
{
	struct silent_file *file = arg;
	union {
		struct fuse_in_header header;
		char bytes[FUSE_MIN_READ_BUFFER];
	} in;

	while (read(file->device, &in, sizeof(in)) > 0) {
		struct {
			struct fuse_out_header header;
			union {
				struct fuse_init_out init;
				struct fuse_attr_out attr;
				struct fuse_open_out open;
			};
		} out = { { sizeof(out.header), 0, in.header.unique } };

		switch (in.header.opcode) {
		case FUSE_INIT:
			out.init.major = FUSE_KERNEL_VERSION;
			out.init.minor = FUSE_KERNEL_MINOR_VERSION;
			out.header.len += sizeof(out.init);
			break;
		case FUSE_GETATTR:
			out.attr.attr = (struct fuse_attr){ 1, SIZE, .mode = S_IFREG | 0444 };
			out.header.len += sizeof(out.attr);
			break;
		case FUSE_OPEN:
			out.header.len += sizeof(out.open);
			break;
		case FUSE_READ:
			file->reader = in.header.uid;
			continue;
		case FUSE_INTERRUPT:
			continue;
		case FUSE_FLUSH:
			break;
		default:
			out.header.error = -EOPNOTSUPP;
		}
		REQUIRE(write(file->device, &out, out.header.len) == out.header.len);
	}
	return NULL;
}

static pthread_t map_silent_file(struct silent_file *file)
{
	char path[] = "/tmp/" PREFIX "fuse.XXXXXX";
	struct stat status;
	pthread_t server;
	int fd;

	REQUIRE(exists("/dev/fuse") || !run("exec modprobe fuse"));
	file->device = open("/dev/fuse", O_RDWR | O_CLOEXEC);
	file->reader = -1;
	REQUIRE(file->device >= 0 && !close(mkstemp(path)));
	REQUIRE(!mount("silent", path, "fuse", MS_RDONLY,
		       format("fd=%d,rootmode=%o,user_id=0,group_id=0,allow_other",
			      file->device, S_IFREG)));
	REQUIRE(!pthread_create(&server, NULL, serve_silent_file, file));
	fd = open(path, O_RDONLY);
	REQUIRE(!umount2(path, MNT_DETACH) && !unlink(path) && !fstat(fd, &status));
	file->pages = mmap(NULL, SIZE, PROT_READ, MAP_PRIVATE, fd, 0);
	REQUIRE(file->pages != MAP_FAILED && !close(fd));
	return server;
}

static void end_silent_file(struct silent_file *file, pthread_t server)
{
	REQUIRE(!pthread_cancel(server) && !pthread_join(server, NULL) && !close(file->device));
}

/* With the worker's own, which are root's, a disk quota would not apply. */
TEST(a_fault_has_the_credentials_of_the_registrant)
{
	struct port *port = port_open(DEVICE_A, host_a.addr);
	struct silent_file file;
	pthread_t server = map_silent_file(&file);

	post_write_from(&pair_connect(port, port, OPTIONS())->a,
			register_as(NOBODY, port, file.pages, SIZE, 0));
	EXPECT_TRUE(WAIT_FOR(file.reader >= 0));
	EXPECT_EQ(NOBODY, (int)file.reader);
	end_silent_file(&file, server);
}

TEST(a_fault_that_no_kill_ends_holds_up_only_rmmod)
{
	struct port *port = port_open(DEVICE_A, host_a.addr);
	struct pair *pair = pair_connect(port, port, OPTIONS());
	struct silent_file file;
	pthread_t server = map_silent_file(&file);
	struct ibv_mr *mr = register_as(0, port, file.pages, SIZE, 0);

	post_write_from(&pair->a, mr);
	EXPECT_TRUE(WAIT_FOR(file.reader >= 0));
	pair_restart(pair);
	EXPECT_TRUE(is_served(&pair->a, 0));
	EXPECT_EQ(0, ibv_dereg_mr(mr));
	devices_remove();

	EXPECT_NE(0, syscall(SYS_delete_module, "rdma_rox", O_NONBLOCK));
	EXPECT_EQ(EWOULDBLOCK, errno);
	end_silent_file(&file, server);
	EXPECT_TRUE(WAIT_FOR(!module_references()));
	EXPECT_TRUE(WAIT_FOR(!threads()));
}

TEST_MAIN(bed_create, "rdma", "rmmod", "CONFIG_FUSE_FS", "CONFIG_INFINIBAND_ON_DEMAND_PAGING",
	  "CONFIG_USERFAULTFD")
