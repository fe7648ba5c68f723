/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The fixture of two connected ends, a and b. A program adds a variant for each
 * path that it wants, and may first define PAIR_OPTIONS as an OPTIONS().
 */
#ifndef ROX_TEST_PAIR_FIXTURE_H
#define ROX_TEST_PAIR_FIXTURE_H

#include "harness.h"

#ifndef PAIR_OPTIONS
#define PAIR_OPTIONS OPTIONS()
#endif

/* Further pairs on the same ports. They last until the test ends. */
#define CONNECT(...) pair_connect(self->port_a, self->port_b, OPTIONS(__VA_ARGS__))
#define UNCONNECTED(...) pair_create(self->port_a, self->port_b, OPTIONS(__VA_ARGS__))

FIXTURE(pair) {
	struct port *port_a, *port_b;
	struct pair *pair;
	struct end *a, *b;
};

FIXTURE_VARIANT(pair) {
	enum path path;
};

FIXTURE_SETUP(pair)
{
	path_open(variant->path, &self->port_a, &self->port_b);
	self->pair = pair_connect(self->port_a, self->port_b, PAIR_OPTIONS);
	self->a = &self->pair->a;
	self->b = &self->pair->b;
}

FIXTURE_TEARDOWN(pair)
{
	pair_destroy(self->pair);
	port_close(self->port_a);
	port_close(self->port_b);
}

#endif
