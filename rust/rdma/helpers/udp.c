// SPDX-License-Identifier: GPL-2.0

#include <net/ip.h>
#include <net/route.h>
#include <net/sch_generic.h>
#include <net/udp.h>
#include <net/udp_tunnel.h>

struct sock *rdma_helper_udp_listen(struct net *net, u16 port,
				    udp_tunnel_encap_rcv_t receive, void *data)
{
	struct udp_port_cfg address = {
		.family = AF_INET,
		.local_udp_port = htons(port),
	};
	struct udp_tunnel_sock_cfg tunnel = {
		.sk_user_data = data,
		.encap_type = 1,
		.encap_rcv = receive,
	};
	struct socket *sock;
	int err;

	err = udp_sock_create(net, &address, &sock);
	if (err)
		return ERR_PTR(err);

	setup_udp_tunnel_sock(net, sock->sk, &tunnel);
	/* With conversion on, splitting a batch computes every checksum. */
	inet_dec_convert_csum(sock->sk);
#ifdef HAVE_UDP_ENCAP_ALLOW_GSO
	udp_encap_allow_gso(sock->sk);
#endif
	return sock->sk;
}

void *rdma_helper_sock_user_data(struct sock *sk)
{
	return rcu_dereference_sk_user_data(sk);
}

u64 rdma_helper_sock_net_cookie(const struct sock *sk)
{
	return sock_net(sk)->net_cookie;
}

/* One direction of a UDP conversation. The socket caches its route. */
struct rdma_udp_flow {
	struct socket *sock;
	__be32 saddr;
	__be32 daddr;
	int ifindex;
	u16 sport;
	u16 dport;
	u8 tos;
	u8 ttl;
};

int rdma_helper_udp_flow_open(struct rdma_udp_flow *flow, struct net *net)
{
	if (!flow->ttl)
		flow->ttl = READ_ONCE(net->ipv4.sysctl_ip_default_ttl);
	return sock_create_kern(net, AF_INET, SOCK_DGRAM, 0, &flow->sock);
}

/* Returns a reference to the route, or NULL. Needs the RCU read lock. */
static struct dst_entry *udp_flow_route(const struct rdma_udp_flow *flow)
{
	struct sock *sk = flow->sock->sk;
	struct net *net = sock_net(sk);
	struct dst_entry *dst;
	struct rtable *rt;
	struct flowi4 fl4;
	int oif;

	/* A namespace is taken apart a grace period after its last use. */
	if (!check_net(net))
		return NULL;

	dst = sk_dst_check(sk, 0);
	if (dst)
		return dst;

	/* Naming the interface would hide the addresses of the others. */
	oif = inet_addr_type(net, flow->daddr) == RTN_LOCAL ? 0 : flow->ifindex;
	flowi4_init_output(&fl4, oif, 0, flow->tos, RT_SCOPE_UNIVERSE,
			   IPPROTO_UDP, 0, flow->daddr, flow->saddr,
			   htons(flow->dport), htons(flow->sport),
			   sock_net_uid(net, NULL));
	rt = ip_route_output_flow(net, &fl4, sk);
	if (IS_ERR(rt))
		return NULL;

	/*
	 * The socket can outlive its namespace. Only an ordinary route lets go
	 * of that by itself; an IPsec bundle or a black hole does not.
	 */
	if (READ_ONCE(rt->dst.obsolete) == DST_OBSOLETE_FORCE_CHK &&
	    !dst_xfrm(&rt->dst) && !(rt->dst.flags & DST_XFRM_QUEUE))
		sk_dst_set(sk, dst_clone(&rt->dst));
	return &rt->dst;
}

/* Tests the route's interface and all beneath it. Needs the RCU read lock. */
static bool any_netdev_under(const struct dst_entry *dst,
			     int (*test)(struct net_device *ndev,
					 struct netdev_nested_priv *priv))
{
	struct net_device *ndev = dst_dev_rcu(dst);
	struct netdev_nested_priv priv = {};

	return test(ndev, &priv) ||
	       netdev_walk_all_lower_dev_rcu(ndev, test, &priv);
}

static int netdev_is_card(struct net_device *ndev,
			  struct netdev_nested_priv *priv)
{
	return !!ndev->dev.parent;
}

/* Where the stack will cut up a batch that takes a route. */
enum rdma_udp_segmentation {
	RDMA_UDP_SEGMENT_NOWHERE,
	RDMA_UDP_SEGMENT_IN_SOFTWARE,
	RDMA_UDP_SEGMENT_MAYBE_IN_CARD,
};

enum rdma_udp_segmentation rdma_helper_udp_segmentation(struct sk_buff *skb)
{
	if (dst_xfrm(skb_dst(skb)))
		return RDMA_UDP_SEGMENT_NOWHERE;

	guard(rcu)();
	if (any_netdev_under(skb_dst(skb), netdev_is_card))
		return RDMA_UDP_SEGMENT_MAYBE_IN_CARD;
	return RDMA_UDP_SEGMENT_IN_SOFTWARE;
}

/*
 * Makes a routed skb with its IPv4 and UDP headers, all but the lengths and
 * checksums. Its data begins at the UDP header, as a received one's does.
 */
struct sk_buff *rdma_helper_udp_flow_begin(const struct rdma_udp_flow *flow,
					   u16 id, size_t hint)
{
	unsigned int headroom, linear;
	struct dst_entry *dst;
	struct sk_buff *skb;
	struct udphdr *uh;
	struct iphdr *iph;

	guard(rcu)();
	dst = udp_flow_route(flow);
	if (!dst)
		return ERR_PTR(-EHOSTUNREACH);

	headroom = LL_RESERVED_SPACE(dst_dev_rcu(dst)) + dst->header_len +
		   sizeof(*iph);
	/* What would need a high-order head goes into page fragments. */
	linear = hint <= SZ_2K ? hint : 0;
	skb = alloc_skb(headroom + sizeof(*uh) + linear,
			GFP_ATOMIC | __GFP_NOWARN);
	if (!skb) {
		dst_release(dst);
		return ERR_PTR(-ENOMEM);
	}
	skb_dst_set(skb, dst);
	skb_reserve(skb, headroom);

	skb_reset_transport_header(skb);
	uh = skb_put_zero(skb, sizeof(*uh));
	uh->source = htons(flow->sport);
	uh->dest = htons(flow->dport);

	skb_set_network_header(skb, -(int)sizeof(*iph));
	iph = ip_hdr(skb);
	*iph = (struct iphdr){
		.version = IPVERSION,
		.ihl = sizeof(*iph) / 4,
		.tos = flow->tos,
		.id = htons(id),
		.frag_off = htons(IP_DF),
		.ttl = flow->ttl,
		.protocol = IPPROTO_UDP,
		.saddr = flow->saddr,
		.daddr = flow->daddr,
	};
	return skb;
}

/* Sends the first @len bytes after the UDP header, and consumes the skb. */
int rdma_helper_udp_flow_send(const struct rdma_udp_flow *flow,
			      struct sk_buff *skb, u16 len, u16 segment_size,
			      bool charge)
{
	unsigned int udp_len = sizeof(struct udphdr) + len;
	struct sock *sk = flow->sock->sk;
	struct udphdr *uh;
	int err;

	guard(rcu)();
	if (!check_net(sock_net(sk)) || pskb_trim(skb, udp_len)) {
		kfree_skb(skb);
		return -ENETDOWN;
	}

	uh = udp_hdr(skb);
	uh->len = htons(udp_len);
	if (len > segment_size) {
		skb_shinfo(skb)->gso_type = SKB_GSO_UDP_L4;
		skb_shinfo(skb)->gso_size = segment_size;
		skb_shinfo(skb)->gso_segs = DIV_ROUND_UP(len, segment_size);
		skb->ip_summed = CHECKSUM_PARTIAL;
		skb->csum_start = skb->transport_header;
		skb->csum_offset = offsetof(struct udphdr, check);
		uh->check = ~udp_v4_check(udp_len, flow->saddr, flow->daddr, 0);
	}

	skb_push(skb, sizeof(struct iphdr));
	skb->priority = rt_tos2priority(flow->tos);
	if (charge)
		skb_set_owner_w(skb, sk);
	err = ip_local_out(sock_net(sk), sk, skb);
	return err > 0 ? net_xmit_errno(err) : err;
}

/* Tells whether charged skbs wait for anything but a neighbour's address. */
bool rdma_helper_udp_flow_backlogged(const struct rdma_udp_flow *flow)
{
	struct neighbour *neigh;
	struct dst_entry *dst;
	bool resolved = false;

	if (!sk_wmem_alloc_get(flow->sock->sk))
		return false;

	guard(rcu)();
	dst = udp_flow_route(flow);
	if (!dst)
		return false;

	neigh = dst_neigh_lookup(dst, &flow->daddr);
	if (neigh) {
		resolved = READ_ONCE(neigh->nud_state) & NUD_VALID;
		neigh_release(neigh);
	}
	dst_release(dst);
	return resolved;
}

static int netdev_has_queue(struct net_device *ndev,
			    struct netdev_nested_priv *priv)
{
	return !qdisc_all_tx_empty(ndev);
}

/* Tells whether any skbs wait in a qdisc on the flow's way out. */
bool rdma_helper_udp_flow_congested(const struct rdma_udp_flow *flow)
{
	struct dst_entry *dst;
	bool congested;

	guard(rcu)();
	dst = udp_flow_route(flow);
	if (!dst)
		return false;

	congested = any_netdev_under(dst, netdev_has_queue);
	dst_release(dst);
	return congested;
}
