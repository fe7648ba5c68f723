// SPDX-License-Identifier: GPL-2.0
/*
 * How fast one CPU makes a pass over a payload.
 *
 *	bench-limit memcpy|crc32 SIZE SECONDS
 *
 * It goes through a 64 KiB buffer, SIZE bytes to a call, and prints the calls
 * and the seconds that they took.
 */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

#include "bench.h"

#define BUFFER_SIZE 65536
/* Passes between looks at the clock. */
#define PASSES 8

struct timing {
	uint64_t calls;
	double seconds;
};

static char *source, *destination;
static unsigned long (*zlib_crc32)(unsigned long crc, const void *data, size_t size);
static uint32_t (*libdeflate_crc32)(uint32_t crc, const void *data, size_t size);

static void copy(size_t offset, size_t size)
{
	memcpy(destination + offset, source + offset, size);
	/* Without this, the compiler may drop all copies but the last. */
	asm volatile("" : : : "memory");
}

static void crc_by_table(size_t offset, size_t size)
{
	zlib_crc32(0, source + offset, size);
}

static void crc_by_instruction(size_t offset, size_t size)
{
	libdeflate_crc32(0, source + offset, size);
}

static struct timing measure(void (*call)(size_t, size_t), size_t size, double seconds)
{
	struct timing timing = {};
	double start = now();

	while (timing.seconds < seconds) {
		for (int pass = 0; pass < PASSES; pass++)
			for (size_t offset = 0; offset + size <= BUFFER_SIZE; offset += size)
				call(offset, size);
		timing.calls += PASSES * (BUFFER_SIZE / size);
		timing.seconds = now() - start;
	}
	return timing;
}

static void *load(const char *library, const char *name)
{
	void *handle = dlopen(library, RTLD_NOW);
	void *function = handle ? dlsym(handle, name) : NULL;

	if (!function)
		errx(1, "%s", dlerror());
	return function;
}

/* Carry-less multiplication wins on a real CPU, but may lose to tables on an emulated one. */
static struct timing measure_best_crc(size_t size, double seconds)
{
	struct timing table, instruction;

	zlib_crc32 = load("libz.so.1", "crc32_z");
	libdeflate_crc32 = load("libdeflate.so.0", "libdeflate_crc32");
	table = measure(crc_by_table, size, seconds / 2);
	instruction = measure(crc_by_instruction, size, seconds / 2);
	if (table.calls / table.seconds > instruction.calls / instruction.seconds)
		return table;
	return instruction;
}

int main(int argc, char **argv)
{
	struct timing timing;
	double seconds;
	int size;

	if (argc != 4)
		errx(2, "usage: bench-limit memcpy|crc32 SIZE SECONDS");
	size = parse_count(argv[2]);
	seconds = parse_number(argv[3]);
	if (size > BUFFER_SIZE)
		errx(2, "the size is at most %d", BUFFER_SIZE);
	source = make_buffer(BUFFER_SIZE, 0x5a);
	destination = make_buffer(BUFFER_SIZE, 0);

	if (!strcmp(argv[1], "memcpy"))
		timing = measure(copy, size, seconds);
	else if (!strcmp(argv[1], "crc32"))
		timing = measure_best_crc(size, seconds);
	else
		errx(2, "%s is not memcpy or crc32", argv[1]);
	printf("%llu %.6f\n", (unsigned long long)timing.calls, timing.seconds);
	return 0;
}
