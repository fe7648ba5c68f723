// SPDX-License-Identifier: GPL-2.0
/* Runs a shell test under watch_kernel(), with that socket's number in $ROX_TEST_WATCH. */
#include <stdlib.h>
#include <unistd.h>

#include "lib/util.h"
#include "lib/watch.h"

int main(int argc, char **argv)
{
	REQUIRE(argc > 1);
	/* Unlike the original, a duplicate stays open across exec. */
	REQUIRE(!setenv("ROX_TEST_WATCH", format("%d", dup(watch_kernel())), 1));
	execvp(argv[1], argv + 1);
	note("cannot run %s: %m", argv[1]);
	return KSFT_FAIL;
}
