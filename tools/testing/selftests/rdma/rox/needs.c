// SPDX-License-Identifier: GPL-2.0
/* skip_without(), for the shell tests. */
#include "lib/needs.h"

int main(int argc, char **argv)
{
	skip_without((const char **)argv + 1);
	return 0;
}
