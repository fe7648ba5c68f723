/* SPDX-License-Identifier: GPL-2.0 */
/* What a test program needs of the machine. */
#ifndef ROX_TEST_NEEDS_H
#define ROX_TEST_NEEDS_H

/*
 * Loads the driver. Skips the whole program, with the reason, unless it has what all need and
 * each of @needs, up to a NULL: kernel options, programs, or "rmmod" for a driver that can be
 * unloaded.
 */
void skip_without(const char *const *needs);

#endif
