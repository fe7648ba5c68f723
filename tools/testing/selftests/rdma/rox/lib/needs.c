// SPDX-License-Identifier: GPL-2.0
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "device.h"
#include "needs.h"

#define MODULE "/sys/module/rdma_rox"

static __noreturn void skip(const char *reason)
{
	ksft_print_header();
	ksft_exit_skip("%s\n", reason);
}

/* A kernel that keeps its configuration to itself is given a try. */
static bool has_option(const char *option)
{
	static char *config;
	size_t size;

	if (!config) {
		FILE *output = popen("exec gzip -dc /proc/config.gz 2>/dev/null", "r");

		REQUIRE(output);
		if (getdelim(&config, &size, 0, output) <= 0)
			config = "";
		pclose(output);
	}
	return !*config || strstr(config, format("\n%s=", option));
}

static bool has_program(const char *name)
{
	char *path = strdupa(getenv("PATH") ?: "");

	while (path)
		if (!access(format("%s/%s", strsep(&path, ":"), name), X_OK))
			return true;
	return false;
}

static void check_each(const char *const *needs)
{
	for (const char *need; (need = *needs); needs++) {
		if (!strncmp(need, "CONFIG_", strlen("CONFIG_"))) {
			if (!has_option(need))
				skip(format("needs %s", need));
		} else if (!strcmp(need, "rmmod") && !exists(MODULE "/refcnt")) {
			skip("needs CONFIG_RDMA_ROX=m and CONFIG_MODULE_UNLOAD");
		} else if (!has_program(need)) {
			skip(format("needs the program %s", need));
		}
	}
}

void skip_without(const char *const *needs)
{
	static const char *const common[] = {
		"CONFIG_DUMMY", "CONFIG_IPV6", "CONFIG_NET_NS", "CONFIG_PACKET", "CONFIG_VETH", NULL
	};

	if (geteuid())
		skip("needs root");
	if (!exists(CONFIGFS) && run("exec modprobe -q rdma_rox"))
		skip("needs CONFIG_RDMA_ROX");
	if (!exists(CONFIGFS))
		skip("needs configfs, mounted on /sys/kernel/config");
	if (!exists(DEBUGFS))
		skip("needs debugfs, mounted on /sys/kernel/debug");
	check_each(common);
	check_each(needs);
}
