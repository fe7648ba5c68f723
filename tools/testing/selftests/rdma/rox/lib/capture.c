// SPDX-License-Identifier: GPL-2.0
#include <net/ethernet.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <linux/if_packet.h>

#include "capture.h"

#define VLAN_ID_MASK 0xfff
#define FLOW_LABEL_BITS 20

union frame {
	struct {
		struct iphdr ip;
		struct udphdr udp;
	} v4;
	struct {
		struct ip6_hdr ip;
		struct udphdr udp;
	} v6;
};

int tap_open(int ns, const char *netdev, int protocol, bool outgoing)
{
	struct sockaddr_ll link = { .sll_family = AF_PACKET, .sll_protocol = htons(protocol) };
	int home = ns_current(), size = 64 * MIB, on = 1, ignore = !outgoing, fd;
	struct timeval patience = { .tv_sec = 10 };

	ns_enter(ns);
	link.sll_ifindex = if_nametoindex(netdev);
	fd = socket(AF_PACKET, SOCK_DGRAM, 0);
	REQUIRE(fd >= 0 && link.sll_ifindex);
	REQUIRE(!setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof(size)));
	REQUIRE(!setsockopt(fd, SOL_PACKET, PACKET_AUXDATA, &on, sizeof(on)));
	REQUIRE(!setsockopt(fd, SOL_PACKET, PACKET_IGNORE_OUTGOING, &ignore, sizeof(ignore)));
	REQUIRE(!setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)));
	REQUIRE(!bind(fd, (struct sockaddr *)&link, sizeof(link)));
	ns_enter(home);
	close(home);
	return fd;
}

int capture_open(const struct host *host)
{
	return tap_open(host->ns, host->netdev, ETH_P_ALL, false);
}

static struct in6_addr mapped(__be32 addr)
{
	return (struct in6_addr){ .s6_addr32 = { 0, 0, htonl(0xffff), addr } };
}

/* Returns the UDP header, if there is one. */
static const struct udphdr *parse(const union frame *frame, int protocol, struct headers *headers)
{
	if (protocol == ETH_P_IP && frame->v4.ip.protocol == IPPROTO_UDP) {
		headers->source = mapped(frame->v4.ip.saddr);
		headers->destination = mapped(frame->v4.ip.daddr);
		headers->traffic_class = frame->v4.ip.tos;
		headers->hop_limit = frame->v4.ip.ttl;
		return &frame->v4.udp;
	}
	if (protocol == ETH_P_IPV6 && frame->v6.ip.ip6_nxt == IPPROTO_UDP) {
		__u32 flow = ntohl(frame->v6.ip.ip6_flow);

		headers->source = frame->v6.ip.ip6_src;
		headers->destination = frame->v6.ip.ip6_dst;
		headers->traffic_class = (__u8)(flow >> FLOW_LABEL_BITS);
		headers->flow_label = flow % (1 << FLOW_LABEL_BITS);
		headers->hop_limit = frame->v6.ip.ip6_hlim;
		return &frame->v6.udp;
	}
	return NULL;
}

/* Returns whether there was a frame. */
static bool take_frame(int fd, struct capture *capture)
{
	long control[CMSG_SPACE(sizeof(struct tpacket_auxdata)) / sizeof(long)];
	struct headers headers = {};
	struct tpacket_auxdata *aux;
	const struct udphdr *udp;
	struct sockaddr_ll link;
	union frame frame;
	struct msghdr msg = {
		.msg_name = &link,
		.msg_namelen = sizeof(link),
		.msg_iov = &(struct iovec){ &frame, sizeof(frame) },
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = sizeof(control),
	};
	ssize_t len = recvmsg(fd, &msg, MSG_DONTWAIT | MSG_TRUNC);

	if (len < 0)
		return false;
	udp = parse(&frame, ntohs(link.sll_protocol), &headers);
	if (!udp || ntohs(udp->dest) != ROCE_PORT)
		return true;

	aux = (void *)CMSG_DATA(CMSG_FIRSTHDR(&msg));
	headers.vlan = aux->tp_vlan_tci & VLAN_ID_MASK;
	headers.source_port = ntohs(udp->source);
	if (!capture->datagrams++)
		capture->headers = headers;
	/* An RC QP changes its ECN field once it sees congestion, or a late ACK. */
	headers.traffic_class &= ~IPTOS_ECN_MASK;
	headers.traffic_class |= capture->headers.traffic_class & IPTOS_ECN_MASK;
	if (memcmp(&capture->headers, &headers, sizeof(headers)))
		capture->uniform = false;

	len -= (void *)(udp + 1) - (void *)&frame;
	capture->bytes += len;
	if (len > capture->largest)
		capture->largest = len;
	return true;
}

struct capture capture_close(int fd)
{
	struct capture capture = { .uniform = true };

	while (take_frame(fd, &capture))
		;
	close(fd);
	return capture;
}
