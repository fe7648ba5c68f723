/* SPDX-License-Identifier: GPL-2.0 */
/* Fails a test if the kernel logs a warning, an oops or a sanitizer's report while it runs. */
#ifndef ROX_TEST_WATCH_H
#define ROX_TEST_WATCH_H

/*
 * Forks, and returns in the child. The parent copies each new report in the kernel's log to the
 * output. It exits with the child's status, or with KSFT_FAIL if there was a report by the time
 * that the child's network namespaces had been torn down.
 *
 * Returns a socket, or -1 for a user who is not root and whose tests will skip. For each newline
 * written to it, the parent answers with a line: 1 if there has been a report since it last
 * answered, or else 0.
 */
int watch_kernel(void);

/* Asks the parent, and sets @result to KSFT_FAIL if there has been a report. Returns @result. */
int fail_on_report(int *result);

#endif
