// SPDX-License-Identifier: GPL-2.0
/*
 * Reads counters as items and from sysfs, in turns, for SECONDS each.
 *
 *	bench-items DEVICE ITEMS SECONDS
 *
 * A call reads ITEMS different items with their timestamps: the port's, and then
 * those of as many QPs as that takes. The files are the port's, and stay open.
 *
 * It prints the nanoseconds for each item, and for each file.
 */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include <infiniband/roxdv.h>

#include "pairs.h"

#define MAX_COUNTERS 256

/* Fills in @items, and opens the files. Returns how many those are. */
static int choose(const struct end *end, uint64_t *items, int count, int *files)
{
	struct ibv_context *context = end->device->context;
	int chosen = 0, file_count = 0, qp_count = 0;
	uint16_t of_qps[MAX_COUNTERS];
	struct roxdv_counter_item item;

	for (int i = 0; !roxdv_query_counter_item(context, i, &item, sizeof(item)); i++) {
		char path[256];

		if (item.scope == ROXDV_SCOPE_QP && item.counter < ROXDV_LATENCY_REQUESTS)
			of_qps[qp_count++] = item.counter;
		if (item.port_num != PORT || chosen == count || file_count == MAX_COUNTERS)
			continue;
		items[chosen++] = item.item;
		snprintf(path, sizeof(path), "/sys/class/infiniband/%s/ports/%d/hw_counters/%s",
			 ibv_get_device_name(context->device), PORT, item.name);
		files[file_count] = open(path, O_RDONLY);
		if (files[file_count++] < 0)
			err(1, "%s", path);
	}
	if (!qp_count)
		errx(1, "the device's QPs have no counters");
	while (chosen < count) {
		uint32_t qpn = make_qp(end, 1)->qp_num;

		for (int i = 0; i < qp_count && chosen < count; i++)
			items[chosen++] = roxdv_qp_item(qpn, of_qps[i]);
	}
	return file_count;
}

int main(int argc, char **argv)
{
	double seconds, start, in_calls = 0, in_files = 0, items_read = 0, files_read = 0;
	int count, file_count, files[MAX_COUNTERS];
	uint64_t *items, *values, *times;
	struct ibv_counters *counters;
	struct device device;
	struct end end;

	if (argc != 4)
		errx(2, "usage: bench-items DEVICE ITEMS SECONDS");
	count = parse_count(argv[2]);
	seconds = parse_number(argv[3]);
	items = need(calloc(count, 3 * sizeof(*items)), "allocate items");
	values = items + count;
	times = values + count;

	open_device(&device, argv[1]);
	end = (struct end){ &device, NULL, make_cq(&device, 1, 0) };
	counters = make_counters(device.context);
	file_count = choose(&end, items, count, files);

	while (in_calls < seconds) {
		start = now();
		check(ibv_read_counters_ex(counters, items, values, times, count, 0), "read items");
		in_calls += now() - start;
		items_read += count;

		while (in_files < in_calls) {
			char text[32];

			start = now();
			for (int i = 0; i < file_count; i++)
				if (pread(files[i], text, sizeof(text), 0) <= 0)
					err(1, "read a counter's file");
			in_files += now() - start;
			files_read += file_count;
		}
	}
	for (int i = 0; i < count; i++)
		if (!times[i])
			errx(1, "item %#llx has no sample", (unsigned long long)items[i]);
	printf("%.1f %.1f\n", in_calls * 1e9 / items_read, in_files * 1e9 / files_read);
	return 0;
}
