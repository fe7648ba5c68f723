// SPDX-License-Identifier: GPL-2.0

#include <net/addrconf.h>
#include <net/ip6_route.h>
#include <net/ipv6.h>

bool supp_helper_ipv6_mod_enabled(void)
{
	return IS_ENABLED(CONFIG_IPV6) && ipv6_mod_enabled();
}

bool supp_helper_ipv6_chk_addr_and_flags(struct net *net, const struct in6_addr *addr,
					 const struct net_device *dev, bool skip_dev_check,
					 int strict, u32 banned_flags)
{
	return IS_ENABLED(CONFIG_IPV6) &&
	       ipv6_chk_addr_and_flags(net, addr, dev, skip_dev_check, strict, banned_flags);
}

struct dst_entry *supp_helper_ip6_dst_lookup_flow(struct net *net, struct flowi6 *fl6)
{
	return IS_ENABLED(CONFIG_IPV6) ? ip6_dst_lookup_flow(net, NULL, fl6, NULL) : NULL;
}

int supp_helper_ip6_dst_hoplimit(struct dst_entry *dst)
{
	return IS_ENABLED(CONFIG_IPV6) ? ip6_dst_hoplimit(dst) : 0;
}

int supp_helper_ip6_local_out(struct net *net, struct sk_buff *skb)
{
	return IS_ENABLED(CONFIG_IPV6) ? ip6_local_out(net, NULL, skb) : -EAFNOSUPPORT;
}

int supp_helper_ipv6_sock_mc_join(struct sock *sk, int ifindex,
				  const struct in6_addr *group)
{
	return IS_ENABLED(CONFIG_IPV6) ? ipv6_sock_mc_join(sk, ifindex, group) : -EAFNOSUPPORT;
}

int supp_helper_ipv6_sock_mc_drop(struct sock *sk, int ifindex,
				  const struct in6_addr *group)
{
	return IS_ENABLED(CONFIG_IPV6) ? ipv6_sock_mc_drop(sk, ifindex, group) : -EAFNOSUPPORT;
}

#if IS_ENABLED(CONFIG_IPV6) && !defined(CONFIG_NETFILTER_EGRESS)
struct rt6_info *supp_helper_ip6_dst_alloc(struct net_device *dev)
{
	return ip6_dst_alloc(dev_net_rcu(dev), dev, DST_NOCOUNT);
}

struct inet6_dev *supp_helper_in6_dev_get(const struct net_device *dev)
{
	return in6_dev_get(dev);
}

void supp_helper_skb_dst_set_noref(struct sk_buff *skb, struct dst_entry *dst)
{
	skb_dst_set_noref(skb, dst);
}
#endif
