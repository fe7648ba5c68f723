// SPDX-License-Identifier: GPL-2.0
/*
 * How fast one CPU copies a payload. It prints the copies and the seconds that they took.
 *
 *	bench-memcpy SIZE SECONDS
 */
#include <stdio.h>

#include "bench.h"

/* Copies between looks at the clock. */
#define BATCH 8

int main(int argc, char **argv)
{
	char *source, *destination;
	unsigned long copies = 0;
	double seconds, start;
	int size;

	if (argc != 3)
		errx(2, "usage: bench-memcpy SIZE SECONDS");
	size = parse_count(argv[1]);
	seconds = parse_number(argv[2]);
	source = make_buffer(size, 0x5a);
	destination = make_buffer(size, 0);

	for (start = now(); copies % BATCH || now() - start < seconds; copies++) {
		memcpy(destination, source, size);
		/* Without this, the compiler may drop all copies but the last. */
		asm volatile("" : : : "memory");
	}
	printf("%lu %.6f\n", copies, now() - start);
	return 0;
}
