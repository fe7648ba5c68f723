// SPDX-License-Identifier: GPL-2.0
#include <arpa/inet.h>
#include <string.h>

#include "packet.h"

#define ICRC_LEN 4
#define PSN_MASK 0xffffff

struct wire wire_open(const struct host *host)
{
	struct sockaddr_in addr = { .sin_family = AF_INET, .sin_port = htons(ROCE_PORT) };
	int in = host_socket(host, SOCK_RAW, IPPROTO_UDP), size = 64 * MIB;

	REQUIRE(!setsockopt(in, SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof(size)));
	/* With a listener on the port, the host sends no ICMP errors. */
	REQUIRE(!bind(host_socket(host, SOCK_DGRAM, 0), (struct sockaddr *)&addr, sizeof(addr)));
	return (struct wire){
		.out = host_socket(host, SOCK_RAW, IPPROTO_RAW),
		.in = in,
	};
}

static __u32 crc32(__u32 crc, const void *data, size_t len)
{
	for (const __u8 *byte = data; len--; byte++) {
		crc ^= *byte;
		for (int bit = 0; bit < 8; bit++)
			crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
	}
	return crc;
}

static __le32 icrc(const struct packet *packet, size_t len)
{
	const __u64 no_lrh = ~0ULL;
	struct packet masked = *packet;

	masked.ip.tos = 0xff;
	masked.ip.ttl = 0xff;
	masked.ip.check = 0xffff;
	masked.udp.check = 0xffff;
	masked.bth.qpn |= htonl(0xff000000);
	return htole32(~crc32(crc32(~0U, &no_lrh, sizeof(no_lrh)), &masked, len));
}

void packet_init(struct packet *packet, const char *from, const char *to, __u8 opcode, __u32 qpn,
		 __u32 psn)
{
	*packet = (struct packet){
		.ip = {
			.version = 4,
			.ihl = 5,
			/* The stack would replace a zero, which the ICRC covers. */
			.id = htons(7),
			.frag_off = htons(IP_DF),
			.ttl = 64,
			.protocol = IPPROTO_UDP,
			.saddr = inet_addr(from),
			.daddr = inet_addr(to),
		},
		.udp = { .source = htons(0xc000), .dest = htons(ROCE_PORT) },
		.bth = { .opcode = opcode, .pkey = 0xffff, .qpn = htonl(qpn), .psn = htonl(psn) },
		.len = offsetof(struct packet, body),
	};
}

void packet_add(struct packet *packet, const void *data, size_t len)
{
	size_t pad = -len % 4;

	memcpy((void *)packet + packet->len, data, len);
	packet->len += len + pad;
	packet->bth.flags |= pad << BTH_PAD_SHIFT;
}

static void set_lengths(struct packet *packet, size_t len)
{
	packet->ip.tot_len = htons(len);
	packet->udp.len = htons(len - sizeof(packet->ip));
}

void packet_seal(struct packet *packet)
{
	__le32 crc;

	set_lengths(packet, packet->len + ICRC_LEN);
	crc = icrc(packet, packet->len);
	packet_add(packet, &crc, ICRC_LEN);
}

void packet_send(struct wire wire, struct packet *packet)
{
	struct sockaddr_in to = { .sin_family = AF_INET, .sin_addr.s_addr = packet->ip.daddr };

	set_lengths(packet, packet->len);
	REQUIRE(sendto(wire.out, packet, packet->len, 0, (struct sockaddr *)&to, sizeof(to)) > 0);
}

bool packet_is_intact(const struct packet *packet)
{
	const size_t covered = packet->len - ICRC_LEN;
	const __le32 expected = icrc(packet, covered);

	return !memcmp(&expected, (const __u8 *)packet + covered, ICRC_LEN);
}

bool packet_arrives(struct wire wire, struct packet *packet, __u8 opcode, __u32 psn)
{
	ssize_t len;
	__le32 crc;

	WAIT_FOR((len = recv(wire.in, packet, sizeof(*packet), MSG_DONTWAIT)) > 0);
	if (len <= 0) {
		note("no packet came");
		return false;
	}
	packet->len = len;
	crc = icrc(packet, len - ICRC_LEN);
	if (memcmp((void *)packet + len - ICRC_LEN, &crc, ICRC_LEN)) {
		note("the ICRC is wrong");
		return false;
	}
	if (packet->bth.opcode == opcode && (ntohl(packet->bth.psn) & PSN_MASK) == psn)
		return true;
	note("expected opcode %#x with PSN %#x; seen %#x with %#x", opcode, psn,
	     packet->bth.opcode, ntohl(packet->bth.psn) & PSN_MASK);
	return false;
}
