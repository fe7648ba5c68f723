// SPDX-License-Identifier: GPL-2.0
/* A device's PTP clock. */
#include <fcntl.h>
#include <glob.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/timex.h>

#include <infiniband/roxdv.h>
#include <linux/ptp_clock.h>

#include "lib/clock.h"
#include "lib/harness.h"

/* Older headers have neither this request, nor a name for the extended one's clock. */
#define PRECISE_CYCLES _IOWR(PTP_CLK_MAGIC, 21, struct ptp_sys_offset_precise)

struct extended_offset {
	unsigned int n_samples;
	clockid_t clock;
	unsigned int reserved[2];
	struct ptp_clock_time ts[PTP_MAX_SAMPLES][3];
};

FIXTURE(ptp) {
	char name[16];
	int fd;
	clockid_t clock;
	/* The system's frequency, if the test has changed it. */
	struct timex restore;
};

static void open_clock(FIXTURE_DATA(ptp) * self)
{
	glob_t found;

	REQUIRE(!glob(SYSFS "/" DEVICE_A "/device/ptp/*", 0, NULL, &found) && found.gl_pathc == 1);
	snprintf(self->name, sizeof(self->name), "%s", strrchr(found.gl_pathv[0], '/') + 1);
	globfree(&found);
	self->fd = open(format("/dev/%s", self->name), O_RDWR);
	REQUIRE(self->fd >= 0);
	self->clock = ~(unsigned int)self->fd << 3 | 3;
}

FIXTURE_SETUP(ptp)
{
	device_create(DEVICE_A, host_a.netdev, "");
	open_clock(self);
}

FIXTURE_TEARDOWN_PARENT(ptp)
{
	if (self->restore.modes)
		adjtimex(&self->restore);
	devices_remove();
}

static __s64 ns_of(struct ptp_clock_time time)
{
	return time.sec * NSEC_PER_SEC + time.nsec;
}

static struct ptp_sys_offset_precise cross_stamp(int fd)
{
	struct ptp_sys_offset_precise stamp = {};

	REQUIRE(!ioctl(fd, PTP_SYS_OFFSET_PRECISE, &stamp));
	return stamp;
}

static __s64 offset_from_system(int fd)
{
	struct ptp_sys_offset_precise stamp = cross_stamp(fd);

	return ns_of(stamp.device) - ns_of(stamp.sys_realtime);
}

TEST_F(ptp, is_the_system_clock_while_the_device_is_unused)
{
	__u64 before = now_ns(CLOCK_REALTIME), time = now_ns(self->clock);

	EXPECT_LE(before, time);
	EXPECT_LE(time, now_ns(CLOCK_REALTIME));
	EXPECT_EQ(0, offset_from_system(self->fd));

	/* It may stand still until the system's clock has caught up with the last page. */
	port_close(port_open(DEVICE_A, host_a.addr));
	EXPECT_TRUE(WAIT_FOR(!offset_from_system(self->fd)));
}

TEST_F(ptp, counts_in_ticks)
{
	__s64 least = 0;

	devices_remove();
	device_create(DEVICE_A, host_a.netdev, "clock_khz=1000 clock_bits=32");
	open_clock(self);
	for (int i = 0; i < 200; i++) {
		__s64 offset = offset_from_system(self->fd);

		ASSERT_LE(offset, 0);
		ASSERT_GT(offset, -1000);
		least = offset < least ? offset : least;
	}
	EXPECT_LT(least, 0);
}

/* Slows the system's clock by too little for the page to be renewed at once, so they part. */
static void slow_system_clock(FIXTURE_DATA(ptp) * self)
{
	struct timex rate = {};

	REQUIRE(adjtimex(&rate) >= 0);
	self->restore = (struct timex){ .modes = ADJ_FREQUENCY, .freq = rate.freq };
	rate = self->restore;
	rate.freq -= 150 << 16;
	REQUIRE(adjtimex(&rate) >= 0);
}

/* Returns whether the clock is what the page makes of the same instant. */
static bool agrees_with_page(int fd, struct port *port, __s64 *offset)
{
	struct ptp_sys_offset_precise stamp = cross_stamp(fd);
	struct roxdv_clock_info info;
	__u64 ticks;

	REQUIRE(!roxdv_get_clock_info(port->ctx, &info, sizeof(info)));
	/* At the default rate, a tick is a nanosecond. */
	ticks = info.start + ns_of(stamp.sys_monoraw) - info.base_ns;
	*offset = ns_of(stamp.device) - ns_of(stamp.sys_realtime);
	return ns_of(stamp.device) == roxdv_ticks_to_ns(&info, ticks);
}

static __u32 page_version(struct port *port)
{
	return __atomic_load_n(&clock_page(port)->info.sign, __ATOMIC_ACQUIRE);
}

TEST_F(ptp, follows_the_page_and_never_goes_back)
{
	struct port *port = port_open(DEVICE_A, host_a.addr);
	struct pair *pair = pair_connect(port, port, OPTIONS(.wc_flags = WALL_STAMP));
	__u64 previous = 0, time;
	struct stamp stamp;
	__s64 offset;
	__u32 first;

	/* Just after a renewal, the page has a whole period in which to run ahead. */
	first = page_version(port);
	ASSERT_TRUE(WAIT_FOR(page_version(port) != first));
	slow_system_clock(self);
	ASSERT_TRUE(WAIT_FOR(agrees_with_page(self->fd, port, &offset) && offset > 0));

	/* The next one moves the page's time back. */
	first = page_version(port);
	for (int after = 0; after < 20; after += page_version(port) != first) {
		ASSERT_EQ(0, post(&pair->a, IBV_WR_RDMA_WRITE, 1, 0, 8));
		ASSERT_TRUE(completes_at(&pair->a, 1, IBV_WC_SUCCESS, &stamp));
		time = now_ns(self->clock);
		ASSERT_LE(stamp.wall, time);
		ASSERT_LE(previous, time);
		ASSERT_TRUE(wall_between(previous ?: stamp.wall, stamp.wall, time));
		previous = time;
	}
}

TEST_F(ptp, extended_offsets)
{
	static const clockid_t clocks[] = { CLOCK_REALTIME, CLOCK_MONOTONIC_RAW, CLOCK_MONOTONIC };

	for_each(clock, clocks) {
		struct extended_offset offset = { .n_samples = 1, .clock = *clock };
		const struct ptp_clock_time *times = offset.ts[0];
		__u64 real = now_ns(CLOCK_REALTIME), before = now_ns(*clock);

		ASSERT_EQ(0, ioctl(self->fd, PTP_SYS_OFFSET_EXTENDED, &offset));
		EXPECT_LE(before, ns_of(times[0]));
		EXPECT_LE(ns_of(times[0]), ns_of(times[2]));
		EXPECT_LE(ns_of(times[2]), now_ns(*clock));
		EXPECT_LE(real, ns_of(times[1]));
		EXPECT_LE(ns_of(times[1]), now_ns(CLOCK_REALTIME));
		if (*clock != CLOCK_MONOTONIC)
			EXPECT_EQ(ns_of(times[0]), ns_of(times[2]));
	}
}

TEST_F(ptp, cycles_run_free_for_virtual_clocks)
{
	const char *count = format("/sys/class/ptp/%s/n_vclocks", self->name);
	struct ptp_sys_offset_precise stamp = {};
	__u64 before = now_ns(CLOCK_MONOTONIC_RAW);

	ASSERT_EQ(0, ioctl(self->fd, PRECISE_CYCLES, &stamp));
	EXPECT_LE(before, ns_of(stamp.device));
	EXPECT_LE(ns_of(stamp.device), now_ns(CLOCK_MONOTONIC_RAW));
	/* It goes with the device. */
	EXPECT_EQ(0, write_file(count, "1"));
}

static int adjust(clockid_t clock, struct timex change)
{
	return syscall(SYS_clock_adjtime, clock, &change) < 0 ? errno : 0;
}

TEST_F(ptp, cannot_be_changed)
{
	const struct timex step = { .modes = ADJ_SETOFFSET, .time.tv_sec = 1 };
	const struct timespec time = { .tv_sec = 1000 };

	EXPECT_EQ(EOPNOTSUPP, ERRNO_OF(!clock_settime(self->clock, &time)));
	EXPECT_EQ(EOPNOTSUPP, adjust(self->clock, step));
	EXPECT_EQ(EOPNOTSUPP, adjust(self->clock, (struct timex){ .modes = ADJ_OFFSET }));
	EXPECT_EQ(EOPNOTSUPP, adjust(self->clock, (struct timex){ .modes = ADJ_FREQUENCY }));
	EXPECT_EQ(ERANGE, adjust(self->clock, (struct timex){ ADJ_FREQUENCY, .freq = 1 << 16 }));
	EXPECT_EQ(0, offset_from_system(self->fd));
}

TEST_F(ptp, is_named_after_the_guid)
{
	struct ibv_context *ctx = open_device(DEVICE_A);
	__u64 guid = be64toh(ibv_get_device_guid(ctx->device));

	EXPECT_STREQ(format("rox.%016llx", guid),
		     read_file(format("/sys/class/ptp/%s/clock_name", self->name)));
}

TEST_F(ptp, phc_ctl)
{
	EXPECT_EQ(0, run("said=$(phc_ctl -q /dev/%s get cmp caps) && %s && %s && %s", self->name,
			 "echo $said | grep -q 'clock time is [1-9]'",
			 "echo $said | grep -q 'offset from CLOCK_REALTIME is 0ns'",
			 "echo $said | grep -q 'has cross timestamping support'"));
}

TEST_F(ptp, open_file_outlives_the_device_and_the_module)
{
	struct ptp_clock_caps caps;
	struct timespec time;

	devices_remove();
	EXPECT_FALSE(exists(format("/dev/%s", self->name)));
	EXPECT_EQ(ENODEV, ERRNO_OF(!clock_gettime(self->clock, &time)));
	module_reload("");
	EXPECT_EQ(ENODEV, ERRNO_OF(!ioctl(self->fd, PTP_CLOCK_GETCAPS, &caps)));
	EXPECT_EQ(0, close(self->fd));
}

TEST_MAIN(bed_create_hosts, "phc_ctl", "rmmod", "CONFIG_PTP_1588_CLOCK")
