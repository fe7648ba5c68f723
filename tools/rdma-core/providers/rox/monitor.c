// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/*
 * Telling a monitor, such as "rox run", about a process's QPs.
 *
 * Each message has a connection to itself, so that no descriptor is left for
 * the program to close, or for its children to share.
 */

#define _GNU_SOURCE
#include <config.h>

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <ccan/compiler.h>

#include "rox.h"

/* A monitor that has been stopped must not hold the program up for ever. */
#define PATIENCE_SECONDS 10

/* Returns ENOENT if the variable is not set. */
static int read_number(const char *name, uint64_t *number)
{
	const char *text = secure_getenv(name);
	char *end;

	if (!text || !*text)
		return ENOENT;

	errno = 0;
	*number = strtoull(text, &end, strcasestr(text, "0x") ? 16 : 10);
	if (!errno && end != text && !strchr(text, '-') && !end[strspn(end, " \t\r\n")])
		return 0;

	fprintf(stderr, "rox: %s must be a whole number of up to 64 bits\n", name);
	return EINVAL;
}

int rox_read_environment(struct rox_environment *environment)
{
	int seed = read_number("ROX_STRICT_SEED", &environment->seed);
	struct sockaddr_un *monitor = &environment->monitor;
	const char *path = secure_getenv("ROX_MONITOR") ?: "";

	if (seed == EINVAL || read_number("ROX_FAULT_TAG", &environment->fault_tag) == EINVAL ||
	    read_number("ROX_MONITOR_TOKEN", &environment->token) == EINVAL)
		return EINVAL;

	if (strlen(path) >= sizeof(monitor->sun_path)) {
		fprintf(stderr, "rox: ROX_MONITOR is too long for the path of a socket\n");
		return EINVAL;
	}

	environment->strict = !seed;
	monitor->sun_family = AF_UNIX;
	memcpy(monitor->sun_path, path, strlen(path) + 1);
	return 0;
}

/* Sends a line, and waits until the monitor has acted on it. */
static bool exchange(const struct sockaddr_un *monitor, const char *line)
{
	const struct timeval patience = { .tv_sec = PATIENCE_SECONDS };
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	bool answered;
	char answer;

	if (fd < 0)
		return false;

	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	answered = !TEMP_FAILURE_RETRY(connect(fd, (void *)monitor, sizeof(*monitor))) &&
		   TEMP_FAILURE_RETRY(send(fd, line, strlen(line), MSG_NOSIGNAL)) > 0 &&
		   TEMP_FAILURE_RETRY(recv(fd, &answer, 1, 0)) == 1;
	close(fd);
	return answered;
}

/* Returns whether a monitor has taken the message. */
static PRINTF_FMT(2, 3) bool announce(struct ibv_qp *qp, const char *format, ...)
{
	const struct rox_environment *environment = &to_rox_context(qp->context)->environment;
	char message[384], line[448];
	int saved = errno, cancel;
	va_list args;
	bool taken;

	if (!environment->monitor.sun_path[0])
		return false;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	snprintf(line, sizeof(line), "%" PRIu64 " %d %u %s\n", environment->token,
		 ibv_get_device_index(qp->context->device), qp->qp_num, message);

	/* The caller may hold locks. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	taken = exchange(&environment->monitor, line);
	pthread_setcancelstate(cancel, NULL);
	errno = saved;
	return taken;
}

void rox_announce_create(struct ibv_qp *qp)
{
	announce(qp, "create %u", qp->qp_type);
}

void rox_announce_modify(struct ibv_qp *qp, const struct ibv_qp_attr *attr,
			 int attr_mask)
{
	char peer[INET6_ADDRSTRLEN];

	if (attr_mask & IBV_QP_PORT)
		announce(qp, "port %u", attr->port_num);
	if (attr_mask & IBV_QP_AV && attr_mask & IBV_QP_DEST_QPN)
		announce(qp, "peer %s %u",
			 inet_ntop(AF_INET6, &attr->ah_attr.grh.dgid, peer, sizeof(peer)),
			 attr->dest_qp_num);
}

void rox_announce_destroy(struct ibv_qp *qp)
{
	announce(qp, "destroy");
}

void rox_announce_rule(struct ibv_qp *qp, const char *kind, const char *rule,
		       uint64_t wr_id, const char *detail)
{
	int cancel;

	if (announce(qp, "%s %s %" PRIu64 " %s", kind, rule, wr_id, detail))
		return;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	fprintf(stderr, "rox: %s: QP %u, request %" PRIu64 ": %s: %s\n", kind, qp->qp_num, wr_id,
		rule, detail);
	pthread_setcancelstate(cancel, NULL);
}
