/* SPDX-License-Identifier: GPL-2.0 */
/* Traffic that is seen on a link, and not only at its destination. */
#ifndef ROX_TEST_CROSSING_H
#define ROX_TEST_CROSSING_H

#include "capture.h"
#include "verbs.h"

/*
 * Checks that a SEND and a WRITE get to the peer whole, and that they arrive at
 * the interface of @via with the addresses of the two ends. Fills in @seen, if
 * that is not NULL.
 */
bool crosses(struct end *from, const struct host *via, struct capture *seen);

/* The same in both directions, for new QPs between two ports. */
bool exchanges(struct port *a, const struct host *via_a, struct port *b, const struct host *via_b);

#endif
