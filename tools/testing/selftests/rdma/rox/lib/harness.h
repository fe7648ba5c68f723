/* SPDX-License-Identifier: GPL-2.0 */
/* The kselftest harness, and what every test program adds to it. */
#ifndef ROX_TEST_HARNESS_H
#define ROX_TEST_HARNESS_H

#include "kselftest.h"
#include "watch.h"

/* The harness has no hook that runs after each test, but it calls this with the test's result. */
#define ksft_test_result_code(result, ...) \
	ksft_test_result_code(fail_on_report(&(result)), __VA_ARGS__)
#include "kselftest_harness.h"
#undef ksft_test_result_code

#include "bed.h"
#include "needs.h"

/* Long enough for a wait to give up and say why, on an emulated debug kernel. */
#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 180

/* For a test whose length depends on rounds(). */
#define SOAK_TIMEOUT 3600

/*
 * Like TEST_HARNESS_MAIN, but watches the kernel's log, and first calls @setup, once
 * for all the tests. Further arguments are for skip_without().
 */
#define TEST_MAIN(setup, ...)							\
int main(int argc, char **argv)							\
{										\
	static const char *const needs[] = { "ip", ##__VA_ARGS__, NULL };	\
										\
	watch_kernel();								\
	skip_without(needs);							\
	setup();								\
	exit(test_harness_run(argc, argv));					\
}

/* Declares @item and points it at each element in turn. */
#define for_each(item, array) __for_each(array, item)

/* The iterator is the variable argument, which checkpatch lets a macro use again. */
#define __for_each(array, ...)							\
	for (typeof((array)[0]) (*__VA_ARGS__) = (array),			\
	     (*__end) = __VA_ARGS__ + sizeof(array) / sizeof((array)[0]);	\
	     __end > __VA_ARGS__; __VA_ARGS__++)

static const enum ibv_wr_opcode opcodes[] __maybe_unused = {
	IBV_WR_SEND,
	IBV_WR_SEND_WITH_IMM,
	IBV_WR_RDMA_WRITE,
	IBV_WR_RDMA_WRITE_WITH_IMM,
};

#endif
