// SPDX-License-Identifier: GPL-2.0

#include <linux/igmp.h>
#include <linux/inetdevice.h>
#include <linux/rtnetlink.h>
#include <net/addrconf.h>

static bool in_dev_has_group(struct in_device *in_dev, __be32 group)
{
	struct ip_mc_list *im = rtnl_dereference(in_dev->mc_list);

	while (im && im->multiaddr != group)
		im = rtnl_dereference(im->next_rcu);
	return im;
}

static int netdev_set_group(struct net_device *ndev,
			    const struct in6_addr *group, bool member)
{
	struct in_device *in_dev;

	if (!ipv6_addr_v4mapped(group)) {
		if (!IS_ENABLED(CONFIG_IPV6) || !ipv6_mod_enabled())
			return -EAFNOSUPPORT;
		return member ? ipv6_dev_mc_inc(ndev, group) :
				ipv6_dev_mc_dec(ndev, group);
	}

	in_dev = __in_dev_get_rtnl(ndev);
	if (!in_dev)
		return -EAFNOSUPPORT;

	if (!member) {
		ip_mc_dec_group(in_dev, group->s6_addr32[3]);
		return 0;
	}
	/* It does not say when its allocation fails. */
	ip_mc_inc_group(in_dev, group->s6_addr32[3]);
	return in_dev_has_group(in_dev, group->s6_addr32[3]) ? 0 : -ENOMEM;
}

/*
 * Joins or leaves a group. The socket only names the namespace: one that was a
 * member itself could not be released after that has gone.
 */
int rdma_helper_set_multicast_group(struct socket *sock, int ifindex,
				    const struct in6_addr *group, bool member)
{
	struct net *net = maybe_get_net(sock_net(sock->sk));
	struct net_device *ndev;
	int err;

	if (!net)
		return -ENODEV;

	rtnl_lock();
	ndev = __dev_get_by_index(net, ifindex);
	err = ndev ? netdev_set_group(ndev, group, member) : -ENODEV;
	rtnl_unlock();
	put_net(net);
	return err;
}
