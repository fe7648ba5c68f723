/* SPDX-License-Identifier: GPL-2.0 */
/* What the benchmark's programs share. Any failure ends the program. */
#ifndef BENCH_H
#define BENCH_H

#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

static inline void check(int error, const char *what)
{
	if (error)
		errx(1, "%s: %s", what, strerror(error));
}

static inline void *need(void *object, const char *what)
{
	if (!object)
		err(1, "%s", what);
	return object;
}

static inline double parse_number(const char *text)
{
	char *end;
	double value = strtod(text, &end);

	if (*end || !(value > 0 && value <= 1 << 30))
		errx(2, "%s is not a number above 0 and at most 2^30", text);
	return value;
}

static inline int parse_count(const char *text)
{
	double value = parse_number(text);

	if (value != (int)value)
		errx(2, "%s is not a whole number", text);
	return value;
}

static inline double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

/* Ordinary pages, whatever the system's policy on huge ones, and all present. */
static inline char *make_buffer(size_t size, int fill)
{
	char *buffer = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (buffer == MAP_FAILED)
		err(1, "map a buffer");
	/* This fails only if the kernel has no huge pages. */
	madvise(buffer, size, MADV_NOHUGEPAGE);
	return memset(buffer, fill, size);
}

#endif
